#include "admin/search.h"

#include <stdio.h>
#include <sys/stat.h>
#include <uuid.h>

#include "base/text.h"

static const char *after_prefix(const char *text, const char *prefix)
{
	return strncasecmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

int search_parse_name(const char *name, struct wanted *wanted, struct error *error)
{
	const char *tag = after_prefix(name, "metafs:") ?: name;
	const char *label = after_prefix(tag, "LABEL=");
	const char *value = label ?: after_prefix(tag, "UUID=");

	if (!value)
		return -ENOENT;

	size_t length = strlen(value);

	/* blkid(8) prints quotes, and they get pasted into fstab. */
	if (length >= 2 && value[0] == '"' && value[length - 1] == '"') {
		value++;
		length -= 2;
	}
	wanted->by_label = label;
	if (!label && uuid_parse_range(value, value + length, wanted->uuid))
		return FAIL(
			error, -EINVAL,
			"%s is not a UUID; copy all 36 characters, as create_metafs printed them",
			name);
	if (label && (!length || length > LABEL_MAX_BYTES))
		return FAIL(error, -EINVAL, "%s is not a label; one has 1 to %d bytes", name,
			    LABEL_MAX_BYTES);
	if (label)
		memcpy(wanted->label, value, length);
	return 0;
}

bool search_means_volume(const struct wanted *wanted, const uint8_t uuid[UUID_BYTES],
			 const char *label)
{
	return wanted->by_label ? !strcmp(label, wanted->label) :
				  !memcmp(uuid, wanted->uuid, UUID_BYTES);
}

static bool is_wanted(const struct wanted *wanted, const struct sighting *sighting)
{
	const struct superblock *superblock = &sighting->answer.superblock;

	return sighting->is_present && !sighting->answer.err && superblock->role == wanted->role &&
	       search_means_volume(wanted, superblock->uuid, superblock->label);
}

bool search_accepts(const struct survey *survey, const struct wanted *wanted,
		    const struct sighting *sighting)
{
	return is_wanted(wanted, sighting) && sighting_is_usable(sighting) &&
	       !survey_is_replaced(survey, &sighting->answer.superblock);
}

bool search_starts_from(const char *path)
{
	struct stat status;

	return !stat(path, &status) && (S_ISBLK(status.st_mode) || getenv(SURVEY_VARIABLE));
}

int search_refuse_missing(const struct survey *survey, const struct wanted *wanted,
			  const char *volume, struct error *error)
{
	enum role role = wanted->role;
	const char *way_out =
		role == ROLE_DISK ? "; without it, a read-only mount of the stick lists the names" :
				    "; if it is lost, see create_metafs --restore";

	for (size_t i = 0; i < survey->count; i++) {
		const struct sighting *sighting = &survey->sightings[i];
		char name[sizeof error->text / 4];
		struct error reason;

		if (is_wanted(wanted, sighting)) {
			foreign_refuse_member(escape_name(name, sizeof name, sighting->path),
					      &sighting->answer.membership, &reason);
			return FAIL(error, -ENODEV, "cannot find %s of %s: %s", role_name(role),
				    volume, reason.text);
		}
		if (sighting->answer.err == -EACCES)
			way_out = "; only root may search all devices";
		if (sighting->answer.err == -EPROTONOSUPPORT)
			way_out =
				"; some device has a newer format, for which MetaFS must be upgraded";
	}
	return FAIL(error, -ENODEV, "cannot find %s of %s; connect it, or give its path with %s%s",
		    role_name(role), volume, role_option(role), way_out);
}

void rivals_add(struct rivals *rivals, const struct sighting *sighting)
{
	size_t used = strlen(rivals->list);
	char name[sizeof rivals->list];

	snprintf(rivals->list + used, sizeof rivals->list - used, "%s%s",
		 rivals->count++ ? ", " : "", escape_name(name, sizeof name, sighting->path));
}

int rivals_refuse(const struct rivals *rivals, enum role role, const char *what, const char *volume,
		  struct error *error)
{
	return FAIL(error, -ENOTUNIQ,
		    "%s of %s could be any of %s; name one with %s, or disconnect the others", what,
		    volume, rivals->list, role_option(role));
}

int search_one(struct survey *survey, const struct wanted *wanted, const char *volume,
	       const struct sighting **found, struct error *error)
{
	struct rivals rivals = { 0 };
	bool is_ambiguous = false;
	int err = survey->has_searched ? 0 : survey_start(survey, error);

	if (err)
		return err;
	*found = NULL;
	for (size_t i = 0; i < survey->count; i++) {
		const struct sighting *sighting = &survey->sightings[i];

		if (!search_accepts(survey, wanted, sighting))
			continue;
		is_ambiguous |=
			*found && (wanted->role != ROLE_DISK ||
				   memcmp((*found)->answer.superblock.uuid,
					  sighting->answer.superblock.uuid, UUID_BYTES) != 0);
		rivals_add(&rivals, sighting);
		*found = sighting;
	}
	if (is_ambiguous)
		return rivals_refuse(&rivals, wanted->role, role_name(wanted->role), volume, error);
	return *found ? 0 : search_refuse_missing(survey, wanted, volume, error);
}
