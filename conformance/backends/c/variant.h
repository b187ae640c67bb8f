/* The tests build a library once, and write a variant's name over this placeholder in a copy of the file. */
#include <stdbool.h>
#include <stddef.h>

static volatile char variant[32] = "the variant's name goes here";

static bool is(const char *name) {
    size_t i = 0;
    while (name[i] && variant[i] == name[i]) i++;
    return variant[i] == name[i];
}
