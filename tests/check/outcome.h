/* Running the checker on a closed rig, and keeping what it says. */
#ifndef METAFS_TESTS_CHECK_OUTCOME_H
#define METAFS_TESTS_CHECK_OUTCOME_H

#include "check/check.h"
#include "support/rig.h"

struct outcome {
	struct check_report report;
	struct rig *rig;
	bool commits_each_remedy;
	char lines[16 * KiB];
};

int try_check(struct rig *rig, struct check_options options, struct outcome *outcome);
/* The others assert that the check has run to its end. */
struct outcome check(struct rig *rig, struct check_options options);
/* Also that it has written nothing. */
struct outcome look(struct rig *rig, bool scrub);
void assert_clean(struct rig *rig, bool scrub);
/* Also that nothing is left. */
struct outcome repair(struct rig *rig);

uint64_t writes_to(const struct rig *rig);

#endif
