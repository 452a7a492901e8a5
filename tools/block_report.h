/* check_metafs DEV 1|2|3|4: fill rates and read times, for people or as JSON. */
#ifndef METAFS_TOOLS_BLOCK_REPORT_H
#define METAFS_TOOLS_BLOCK_REPORT_H

#include "device/devices.h"

/* `kind` is from 1 to 4, and `paths` names no disk. Returns an fsck(8) exit status. */
int run_block_report(struct device_paths paths, int kind, bool json);

#endif
