/* Copies an MP4 file sample by sample, through the public calls of libmetafs-media. */
#ifndef METAFS_CLIENT_COPY_H
#define METAFS_CLIENT_COPY_H

#include <metafs/media.h>
#include <signal.h>

#include "base/log.h"

struct copy_job {
	const char *in_path, *out_path;
	metafs_media_left_out_fn *on_left_out;
	const volatile sig_atomic_t *cancelled;
};

/* A copy is bulk work, so it declares no rate. */
int copy_media(const struct copy_job *job, struct error *error);

/* "PATH: reason", for a code from libmetafs-media. Returns the code. */
int media_fail(struct error *error, const char *path, int code);

#endif
