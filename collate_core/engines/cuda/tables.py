"""The int64 tables through which the GPU's kernels get their arguments. Each name here is a position in one."""

from collate_core.engines.kernels.tables import TONE_FIELDS

# Resampling and mixing: this header, a record for each component, then each picture's planes as (address, pitch).
HEIGHT, WIDTH, COMPONENTS, PLANES, CHANNELS, PEAK, TERMS, FACTORS, DOWN, ACROSS, SMALL, LEVELS, HEADER = range(13)
PLANE, OFFSET, STEP, FIRST_ROWS, ROW_WEIGHTS, ROW_TAPS, FIRST_COLUMNS, COLUMN_WEIGHTS, COLUMN_TAPS, RECORD = range(10)

# Tone mapping: the CPU's table, and then these.
RGB, TONED = range(TONE_FIELDS, TONE_FIELDS + 2)

# Converting: this header, then a record for each axis of the output, the innermost first.
STEP_VALUES, MISSING_VALUE, PAD, SHIFTS, SCALES, SOURCE, INDEX, TARGET, FAULTS, FIRST, AXES, CONVERT_HEADER = range(12)
SIZE, VALUE_STRIDE, TERM_STRIDE, INDEX_STRIDE, AXIS_RECORD = range(5)

# Accumulating. See `Pattern` for the first three.
GROUPS, RUN, COLUMNS, FIELD, SKIPPED_VALUE, COUNT, VALUES, STATE, SKIPPED = range(9)
