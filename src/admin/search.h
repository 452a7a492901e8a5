/* Picking devices out of a survey by their role and their volume. For discover.c and gather.c. */
#ifndef METAFS_ADMIN_SEARCH_H
#define METAFS_ADMIN_SEARCH_H

#include "admin/survey.h"

struct wanted {
	enum role role;
	bool by_label;
	uint8_t uuid[UUID_BYTES];
	char label[LABEL_MAX_BYTES + 1];
};

/* Reads UUID=... or LABEL=..., and leaves the role alone. -ENOENT if the name is a path. */
int search_parse_name(const char *name, struct wanted *wanted, struct error *error);
bool search_means_volume(const struct wanted *wanted, const uint8_t uuid[UUID_BYTES],
			 const char *label);
/* Whether it is wanted, and can stand for its volume. */
bool search_accepts(const struct survey *survey, const struct wanted *wanted,
		    const struct sighting *sighting);
/* Whether the volume's other devices are looked for unasked, when this one is named by its path. */
bool search_starts_from(const char *path);

/*
 * Goes by the answers so far. `volume` is what the user called it. Of a pool's disks it gives any.
 * -ENODEV if there is none, and -ENOTUNIQ if several could be meant.
 */
int search_one(struct survey *survey, const struct wanted *wanted, const char *volume,
	       const struct sighting **found, struct error *error);
int search_refuse_missing(const struct survey *survey, const struct wanted *wanted,
			  const char *volume, struct error *error);

/* Devices that could all be the one that is wanted. Start with all zeros. */
struct rivals {
	size_t count;
	char list[sizeof(struct error) / 2];
};

void rivals_add(struct rivals *rivals, const struct sighting *sighting);
/* `what` is "the journal" or "disk 2". */
int rivals_refuse(const struct rivals *rivals, enum role role, const char *what, const char *volume,
		  struct error *error);

#endif
