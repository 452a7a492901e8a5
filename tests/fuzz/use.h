/* The ways in which the programs open a volume. */
#ifndef METAFS_FUZZ_USE_H
#define METAFS_FUZZ_USE_H

#include "device/devices.h"
#include "input.h"

/* Does what the input asks for with forged devices, and closes them. */
void use_devices(const struct input *input, struct devices *devices);

#endif
