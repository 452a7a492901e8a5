/* What create_metafs says about its work, on standard output. */
#ifndef METAFS_TOOLS_CREATE_SUMMARY_H
#define METAFS_TOOLS_CREATE_SUMMARY_H

#include "admin/provision.h"
#include "check/fill.h"
#include "check/probe.h"

void summarize_probe(const char *device, const struct flash_geometry *found);
void summarize_fill(const struct fill_result *result);
void summarize_restoration(const struct restoration *restoration);
/* The geometry, the stick's capacity, and a line for fstab. */
void summarize_volume(const struct devices *devices, const struct layout *layout,
		      const struct stick_capacity *capacity);

#endif
