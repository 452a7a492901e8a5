/* The checker, as tests call it. */
#ifndef METAFS_TESTS_VERIFY_H
#define METAFS_TESTS_VERIFY_H

#include "check/check.h"
#include "support/rig.h"

/* Of a closed volume. A failure to check counts as one. */
static inline uint64_t rig_problems(struct rig *rig)
{
	struct devices devices = rig_devices(rig);
	struct check_report report;

	if (check_volume(&devices, &(struct check_options){ .volume = rig->options }, &report,
			 &rig->error))
		return 1;
	return report.problems;
}

#endif
