/* What a file holds besides its tracks, gathered so that it can be written to another. */
#ifndef METAFS_CLIENT_MEDIA_METADATA_H
#define METAFS_CLIENT_MEDIA_METADATA_H

#include "client/media_reader.h"

struct media_metadata {
	uint8_t *movie; /* the boxes in moov, without the tracks */
	size_t movie_bytes;
	uint8_t *outer; /* boxes outside moov, such as XMP */
	size_t outer_bytes;
};

/* Tells `on_left_out`, unless that is NULL, of what cannot be moved. Free on failure too. */
int media_metadata_gather(const struct metafs_media *media, struct media_metadata *metadata,
			  metafs_media_left_out_fn *on_left_out, void *context);
void media_metadata_free(struct media_metadata *metadata);

/*
 * The ftyp box for a file with tracks from `media`, which may be NULL. It must follow theirs,
 * because QuickTime and MP4 give some fields different meanings. `*ftyp` is for free().
 */
int media_file_type(const struct metafs_media *media, uint8_t **ftyp, size_t *bytes);

#endif
