/* The checker, as tests call it. */
#ifndef METAFS_TESTS_VERIFY_H
#define METAFS_TESTS_VERIFY_H

#include "check/check.h"
#include "support/rig.h"
#include "volume/status.h"

/* Of a closed volume, with the rig's options for it. */
static inline struct check_report rig_check(struct rig *rig, struct check_options options)
{
	struct devices devices = rig_devices(rig);
	struct check_report report;

	options.volume = rig->options;
	assert_ok(check_volume(&devices, &options, &report, &rig->error));
	return report;
}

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

/* Whether an open volume calls anything damaged, which a missing disk must not make it do. */
static inline bool rig_reports_damage(struct rig *rig)
{
	static struct metafs_status status;

	assert_ok(fs_status(rig->fs, &status));
	return status.damage_count ||
	       status.problems &
		       (METAFS_METADATA_DAMAGED | METAFS_FILES_DAMAGED | METAFS_DISK_UNREADABLE);
}

#endif
