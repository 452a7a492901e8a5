/*
 * Where the newest checkpoint lies. Every anchor is appended to both anchor blocks, one after the
 * other, so the loss of either never brings an older checkpoint back. Called without the lock.
 */
#ifndef METAFS_STORE_ANCHOR_H
#define METAFS_STORE_ANCHOR_H

#include "store/journal.h"

struct anchors {
	uint64_t sequence;
	uint64_t checkpoint_sequence; /* of the commit that anchors_read has found; 0 if none */
	uint32_t next_page[ANCHOR_BLOCKS];
	unsigned first; /* the block that lags, if one does, is written first */
	bool degraded;	/* one block lacks the newest anchor */
};

/* Returns -EUCLEAN if neither block holds an anchor. */
int anchors_read(struct anchors *anchors, const struct flash *stick,
		 struct journal_position *checkpoint);
int anchors_append(struct anchors *anchors, struct flash *stick,
		   const struct journal_position *checkpoint);

#endif
