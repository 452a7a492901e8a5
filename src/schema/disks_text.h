/* Naming some disks in a message. */
#ifndef METAFS_SCHEMA_DISKS_TEXT_H
#define METAFS_SCHEMA_DISKS_TEXT_H

#include "schema/address.h"

struct disks_text {
	char text[sizeof "disks and" + MAX_DISKS * sizeof "32,"];
};

/* "disk 2", or "disks 2, 3 and 5". Use as disks_text(disks).text, within one expression. */
struct disks_text disks_text(disk_mask disks);

#endif
