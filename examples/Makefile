# Packs the videos under clips/. `make` does no more than has to be done, and resumes if it was stopped.
# `make -j4 PARTS=4` writes the shards in four processes.

CLIPS ?= clips
OUT   ?= packed
PARTS ?= 1
READ  ?= --label-from parent --resize 32 --crop 32
PACK  ?= --window 16 --dtype float16 --shuffle

$(OUT)/manifest.json: $(OUT).fitted.jsonl $(OUT).flags
ifeq ($(PARTS),1)
	collate-tool pack $< $(PACK) -o $(OUT) --overwrite
else
	$(MAKE) $(addprefix part-,$(shell seq 0 $$(($(PARTS) - 1))))
	collate-tool pack $< $(PACK) -o $(OUT) --overwrite --finish
endif

part-%:
	collate-tool pack $(OUT).fitted.jsonl $(PACK) -o $(OUT) --overwrite --part $*/$(PARTS) --jobs 1

# The fit reads every frame, so it runs only when the listing has changed.
$(OUT).fitted.jsonl: $(OUT).listing.jsonl
	collate-tool normalize $< --listing-out $@ > /dev/null
	@touch $@

# The listing holds each file's size and time, and is rewritten only if it differs. So this rule always runs, and
# notices what Make cannot: a file that was removed, or replaced by an older one.
$(OUT).listing.jsonl: FORCE
	@collate-tool scan $(CLIPS) $(READ) --quiet --listing-out $@ > /dev/null

$(OUT).flags: FORCE
	@echo '$(PACK)' | cmp -s - $@ || echo '$(PACK)' > $@

.PHONY: FORCE
