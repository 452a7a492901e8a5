#include "schema/disks_text.h"

#include <stdio.h>

struct disks_text disks_text(disk_mask disks)
{
	const char *before = disks_in(disks) == 1 ? "disk " : "disks ";
	struct disks_text out = { "" };
	unsigned left = disks_in(disks);

	FOR_EACH_DISK(number, disks) {
		size_t length = strlen(out.text);

		snprintf(out.text + length, sizeof out.text - length, "%s%u", before, number);
		before = --left == 1 ? " and " : ", ";
	}
	return out;
}
