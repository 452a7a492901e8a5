/* What was concluded while a device was gone is void, so long work looks for that as it goes. */
#ifndef METAFS_FS_OUTAGE_H
#define METAFS_FS_OUTAGE_H

#include "fs/devices.h"

/* How often any of the devices has gone. */
unsigned devices_outages(const struct devices *devices);
/* -ENODEV if one is gone, or has been since devices_outages gave `outages_before`. */
int devices_check_present(const struct devices *devices, unsigned outages_before,
			  struct error *error);

#endif
