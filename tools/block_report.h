/* check_metafs DEV 1|2|3|4: fill rates and read times, for people or as JSON. */
#ifndef METAFS_TOOLS_BLOCK_REPORT_H
#define METAFS_TOOLS_BLOCK_REPORT_H

#include <stdbool.h>

/*
 * `report` is from 1 to 4. Returns an fsck(8) exit status: 0, 4 if what was read is damaged, or 8
 * if the volume cannot be opened. `journal` is NULL unless the journal has a device of its own.
 */
int run_block_report(const char *device, const char *journal, int report, bool json);

#endif
