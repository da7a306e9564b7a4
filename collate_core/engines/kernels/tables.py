"""The int64 tables through which the CPU's kernels get their arguments. Each name here is a position in one."""

# Rendering: this header, then a record for each plane.
HEIGHT, WIDTH, PLANES, CHANNELS, PEAK, TERMS, FACTORS, LINES, LINE_PITCH, SMALL, SMALL_PITCH, HEADER = range(12)
COMPONENTS, LEFT, COUNT, FIRST_ROWS, ROW_WEIGHTS, TAPS, FIRST_COLUMNS, COLUMN_WEIGHTS, REACH, RECORD = range(10)
ROWS = 8  # rendered at a time: each has a vector register, and their scratch stays in the first-level cache

# Tone mapping.
PIXELS, TONE_TABLE, TONE_SIDE, TONE_CHANNELS, TONE_FIELDS = range(5)

# Converting, copying and accumulating. Step i is at SOURCE + i * PITCH. See `Pattern` for the first three.
GROUPS, RUN, COLUMNS, STEP, SOURCE, SPECIALS, SHIFTS, SCALES, INDEX, FAULTS, PAST_CACHE, FAULTLESS, PITCH = range(13)
# A layer is so many steps with statistics of their own. The layers' tables follow each other, and come round again.
LAYER_STEPS, LAYER_CELLS, ALL_CELLS, CONVERTING_FIELDS = range(13, 17)
STATE, TILE = SHIFTS, SCALES
MISSING_VALUE, PAD = range(2)  # in SPECIALS, which are float64
TILE_ROWS = 64
TOTAL, ORIGIN, MEAN, SQUARES, LOW, HIGH, STATE_FIELDS = range(7)  # MEAN is measured from ORIGIN


# Playing: a table; an entry for each picture; the views that those name; and their decoders, or 0 for raw pictures.
RENDER, PLACES = range(2)
# STORED is the picture, or the offsets of its keyframe, which it follows by DEPTH frames that are PHASES rows apart.
VIEW, OUT, STORED, DEPTH, PHASES, PACKETS, PACKET_BYTES, ENTRY = range(8)
RENDERING, PLANE_COUNT, STORED_ROWS, ROW_BYTES, CORNER, DECODER = range(6)  # CORNER: the bytes to skip in a raw plane
CONTEXT, PACKET, FRAME, SEND, RECEIVE, CRC, CRC_TABLE = range(7)

# Scaling a decoded picture. COLUMN_COUNT columns are read from FIRST_COLUMN on, and what is shown begins at MARGIN.
COLOURS, OUT_ROWS, OUT_COLUMNS, CODED_ROWS, CODED_COLUMNS, FIRST_ROW, FIRST_COLUMN, COLUMN_COUNT, MARGIN = range(9)
DOWN, DOWN_PITCH, ACROSS, ACROSS_PITCH, SCRATCH = range(9, 14)
STRIP = 32  # rows that are scaled at a time


# Reading text: cell i ends a byte before STARTS[i + 1], and row r has WIDTHS[r] cells from FIRSTS[r] on.
TEXT, STARTS, FIRSTS, WIDTHS, WANTED, WANTED_COUNT, POINT, POWERS = range(8)
EMPTY, SEPARATOR, ALIGNED = range(3, 6)  # ALIGNED: a run of separators is one
WANTED_ROWS, ROOM = POINT, POWERS
