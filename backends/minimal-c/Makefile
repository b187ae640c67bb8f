# Builds libproofbay_minimal_c.so. With BLST set to a checkout of blst, this needs only a C compiler.
# Otherwise cargo fetches the copy of blst that the Rust example in ../minimal uses.

MANIFEST ?= ../minimal/Cargo.toml
ifndef BLST
BLST := $(shell cargo metadata --format-version 1 --filter-platform x86_64-unknown-linux-gnu --manifest-path $(MANIFEST) | \
	grep -o '"manifest_path":"[^"]*/blst-[0-9][^/]*' | cut -d'"' -f4)/blst
endif
SOURCE ?= backend.c
OUT ?= .
LIBRARY ?= $(OUT)/libproofbay_minimal_c.so
CFLAGS ?= -O2
SHARED = -fPIC -fvisibility=hidden -D__BLST_PORTABLE__
WARNINGS = -std=c99 -pedantic -Wall -Wextra -Werror -Wno-unused-parameter

$(LIBRARY): $(SOURCE) backend.c ../../plugin-api/include/proofbay.h $(OUT)/blst.o $(OUT)/blst_assembly.o
	$(CC) $(CFLAGS) $(CPPFLAGS) $(SHARED) $(WARNINGS) -I../../plugin-api/include -isystem $(BLST)/bindings -shared -o $@ $< $(filter %.o,$^)

$(OUT)/blst.o: $(BLST)/src/server.c
	$(CC) $(CFLAGS) $(SHARED) -fno-builtin -c -o $@ $<

$(OUT)/blst_assembly.o: $(BLST)/build/assembly.S
	$(CC) $(CFLAGS) $(SHARED) -c -o $@ $<

clean:
	rm -f $(LIBRARY) $(OUT)/*.o

.PHONY: clean
