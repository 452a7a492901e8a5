/* Making the copy of one node, for extract.c. */
#ifndef METAFS_CHECK_EXTRACT_NODE_H
#define METAFS_CHECK_EXTRACT_NODE_H

#include "check/extract.h"

struct extractor {
	struct fs *fs;
	const struct devices *devices; /* NULL until the volume is open */
	const struct extract_request *request;
	struct extract_result *result;
	struct writer path; /* of the node in hand, ended by a NUL that `length` leaves out */
	uint64_t expected_bytes;
	bool has_parity; /* some parity disk is there, and may stand in for missing ones */
	bool destination_is_full;
	uint8_t buffer[1 * MiB];
	char xattr_names[64 * KiB];
};

/* Reports the node in hand as "WHAT: ERROR", or as "WHAT" if `err` is 0. */
void extractor_fail(struct extractor *extractor, const char *what, int err);

/* Anything but a directory. Returns whether it is there now; failures have been reported. */
bool extract_node(struct extractor *extractor, const struct stat *node, int directory_fd,
		  const char *name);
/* Gives an open file or directory the node's owner, xattrs, mode and times. */
void extract_attributes(struct extractor *extractor, const struct stat *node, int fd);

/* Whether a device has gone. If so, the extraction ends, and no file is reported as damaged. */
bool extractor_lost_device(const struct extractor *extractor);

#endif
