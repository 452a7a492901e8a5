/* What check_metafs prints, for people or as JSON. Problems go out as they come. */
#ifndef METAFS_TOOLS_CHECK_OUTPUT_H
#define METAFS_TOOLS_CHECK_OUTPUT_H

#include "check/check.h"
#include "cli.h"

struct check_output {
	bool json, scrubs, repairs, met_unreadable;
	const char *device;
	uint64_t printed;
	struct cli_progress progress;
};

void check_output_begin(struct check_output *output, bool json);
/* The two callbacks of check_options. */
void check_output_problem(void *output, const struct problem *problem);
void check_output_progress(void *output, const char *activity, uint64_t done, uint64_t total);
/* `error` is NULL if the check ran to its end. */
void check_output_end(struct check_output *output, const struct check_report *report, int status,
		      const struct error *error);

#endif
