/* Reads a whole volume, and looks for a state of the model that it may be in. */
#include "history/history.h"
#include "support/model_lists.h"
#include "volume/parts.h"
#include "volume/snapshots.h"

/* What a walk of the live tree, or of a snapshot, finds. */
struct survey {
	const struct model *model;
	struct fs *fs;
	disk_mask absent;
	bool parity_stands_in;
	bool knows_protected; /* some disk is left whose shadow had to have all that */
	uint64_t lost_ino;    /* a file that was protected, and cannot be read */
	const struct model_snapshot *snapshot; /* NULL for the live tree */
	uint64_t digest, times_digest;
	struct writer files;   /* struct found_file */
	struct writer digests; /* uint64_t, for each window of each file */
};

struct found_file {
	uint64_t ino;
	size_t size, first_digest;
};

static bool collect(void *context, const char *name, const struct fs_attr *attr, uint64_t cookie)
{
	struct model_entry entry = { .directory = cookie, .ino = attr->stat.st_ino };
	struct writer *page = context;

	snprintf(entry.name, sizeof entry.name, "%s", name);
	if (ITEM_COUNT(*page, struct model_entry) == 7) /* so that listings are resumed */
		return false;
	append(page, &entry, sizeof entry);
	return true;
}

static bool touches_absent_disk(const struct survey *survey, uint64_t ino, struct range window)
{
	struct fs_extent extent = { .file.end = window.start };

	while (!fs_next_extent(survey->fs, ino, extent.file.end, &extent) &&
	       extent.file.start < window.end)
		if (!extent.preallocated && survey->absent & disk_bit(address_disk(extent.address)))
			return true;
	return false;
}

static bool is_exposed(const struct model_node *node, struct range range)
{
	for (size_t i = 0; i < ITEM_COUNT(node->exposed, struct range); i++)
		if (!range_is_empty(range_overlap(ITEMS(node->exposed, struct range)[i], range)))
			return true;
	return false;
}

static bool may_be_uncovered(const struct survey *survey, uint64_t ino, struct range range)
{
	if (!survey->snapshot)
		return is_exposed(model_node(survey->model, ino), range);

	const struct frozen_node *frozen = frozen_node(survey->snapshot, live_ino(ino));

	return frozen && frozen->is_exposed;
}

static int survey_each_window(struct survey *survey, struct found_file file, uint8_t *bytes)
{
	for (uint64_t at = 0; at < file.size; at += WINDOW_BYTES) {
		struct range window = window_at(at, file.size);
		size_t got;
		int err = fs_read(survey->fs, file.ino, bytes + at, range_length(window), at, 1,
				  &got);

		if (err && (err != -EIO || !touches_absent_disk(survey, file.ino, window)))
			return err;
		if (!err && got != range_length(window))
			return -EILSEQ;
		if (err && survey->parity_stands_in &&
		    !may_be_uncovered(survey, file.ino, (struct range){ at, at + WINDOW_BYTES }))
			survey->lost_ino = live_ino(file.ino);
		append_digest(&survey->digests, err ? NULL : bytes, window);
	}
	return 0;
}

static int survey_contents(struct survey *survey, const struct stat *status)
{
	struct found_file file = { status->st_ino, (size_t)status->st_size,
				   ITEM_COUNT(survey->digests, uint64_t) };
	uint8_t *bytes = malloc(file.size + 1);
	size_t got;
	int err = bytes ? fs_read(survey->fs, file.ino, bytes, file.size + 1, 0, 1, &got) : -ENOMEM;

	if (!err && got != file.size)
		err = -EILSEQ;
	for (uint64_t at = 0; !err && at < file.size; at += WINDOW_BYTES)
		append_digest(&survey->digests, bytes, window_at(at, file.size));
	if (err == -EIO && survey->absent)
		err = survey_each_window(survey, file, bytes);
	append(&survey->files, &file, sizeof file);
	free(bytes);
	return err;
}

static int survey_attributes(struct survey *survey, const struct stat *status,
			     struct model_node *node)
{
	static char value[XATTR_MAX_BYTES];
	size_t length, listed = 0;
	int err = S_ISLNK(status->st_mode) ? fs_readlink(survey->fs, status->st_ino, value) : 0;

	/* An access time of the model's own choosing is negative. */
	*node = (struct model_node){ .mode = status->st_mode,
				     .uid = status->st_uid,
				     .nlink = (uint32_t)status->st_nlink,
				     .atime = MIN(status->st_atime, 0) };
	if (!err && S_ISLNK(status->st_mode))
		node->target_digest = checksum(value, strlen(value));
	if (!err)
		err = fs_listxattr(survey->fs, status->st_ino, NULL, 0, &listed);
	for (size_t i = 0; !err && listed && i < MODEL_XATTRS; i++) {
		err = fs_getxattr(survey->fs, status->st_ino, model_xattr_names[i], value,
				  sizeof value, &length);
		if (!err) {
			node->xattr_digests[i] = checksum(value, length);
			listed -= strlen(model_xattr_names[i]) + 1;
		}
		err = err == -ENODATA ? 0 : err;
	}
	return err ? err : listed ? -EILSEQ : 0;
}

static int survey_directory(struct survey *survey, uint64_t directory);

static int survey_entry(struct survey *survey, uint64_t directory, const struct model_entry *listed)
{
	struct model_node node;
	struct fs_attr attr;
	int err = fs_lookup(survey->fs, directory, listed->name, &attr);

	if (err)
		return err;
	fs_forget(survey->fs, attr.stat.st_ino, 1);
	if (attr.stat.st_ino != listed->ino)
		return -EILSEQ;
	if (!strcmp(listed->name, ".") || !strcmp(listed->name, ".."))
		return 0;
	if (snapshot_of(listed->ino) != snapshot_of(directory))
		return -EILSEQ;
	err = survey_attributes(survey, &attr.stat, &node);
	if (err)
		return err;
	survey->digest +=
		entry_digest(live_ino(directory), listed->name, live_ino(listed->ino), &node);
	survey->times_digest += model_times_digest(&attr.stat);
	return S_ISREG(node.mode) ? survey_contents(survey, &attr.stat) :
	       S_ISDIR(node.mode) ? survey_directory(survey, listed->ino) :
				    0;
}

static int survey_directory(struct survey *survey, uint64_t directory)
{
	struct writer page = { 0 };
	uint64_t cookie = 0;
	int err;

	do {
		page.length = 0;
		err = fs_readdir(survey->fs, directory, cookie, false, collect, &page);
		for (size_t i = 0; !err && i < ITEM_COUNT(page, struct model_entry); i++) {
			cookie = ITEMS(page, struct model_entry)[i].directory;
			err = survey_entry(survey, directory, ITEMS(page, struct model_entry) + i);
		}
	} while (!err && page.length);
	writer_free(&page);
	return err;
}

/* The snapshots that a volume has. */
struct census {
	struct writer found; /* size_t: indexes of the model's */
	uint64_t given_way_count;
};

static bool is_found(const struct census *census, size_t index)
{
	for (size_t i = 0; i < ITEM_COUNT(census->found, size_t); i++)
		if (ITEMS(census->found, size_t)[i] == index)
			return true;
	return false;
}

/* Automatic ones may be missing, if the volume owns up to as many. */
static bool snapshots_match(const struct model *model, const struct census *census,
			    size_t operation)
{
	const struct model_snapshot *snapshot;
	uint64_t missing = 0;

	for (size_t i = 0; (snapshot = model_snapshot(model, i)); i++) {
		bool exists = snapshot->created <= operation && operation < snapshot->deleted;

		if (exists == is_found(census, i))
			continue;
		if (!exists || !snapshot->is_automatic)
			return false;
		missing++;
	}
	return missing <= census->given_way_count;
}

static bool is_due(const struct model *model, nanos since, enum expectation expectation)
{
	return expectation == EXPECT_PRESENT ||
	       (expectation == EXPECT_AFTER_CUT && since + DEFAULT_COMMIT_INTERVAL <= model->now);
}

/* The earliest operation after which the tree was as found, of those that may be shown. */
static size_t matching_operation(const struct model *model, uint64_t digest,
				 const struct census *census, enum expectation expectation,
				 bool knows_protected)
{
	const struct tree_state *states = ITEMS(model->history, struct tree_state);
	size_t shadowed = MAX(model->shadowed, knows_protected ? model->protected : 0);
	size_t floor = expectation == EXPECT_SHADOW ? shadowed : model->durable, match = SIZE_MAX;

	for (size_t i = operation_count(model); i-- > floor;) {
		if (states[i].digest == digest && snapshots_match(model, census, i))
			match = i;
		if (is_due(model, states[i].since, expectation))
			break;
	}
	return match;
}

static bool content_matches(const struct model *model, const struct content_state *state,
			    const struct survey *survey, struct found_file file)
{
	if (state->size != file.size)
		return false;
	for (size_t i = 0; i < div_up(file.size, WINDOW_BYTES); i++) {
		uint64_t found = ITEMS(survey->digests, uint64_t)[file.first_digest + i];
		uint64_t expected = ITEMS(model_node(model, live_ino(file.ino))->digests,
					  uint64_t)[state->first_digest + i];

		if (found != ABSENT_WINDOW && found != expected)
			return false;
	}
	return true;
}

static bool content_is_allowed(const struct model *model, const struct survey *survey,
			       struct found_file file, size_t operation,
			       enum expectation expectation)
{
	const struct writer *history = &model_node(model, file.ino)->history;

	for (size_t i = ITEM_COUNT(*history, struct content_state); i--;) {
		const struct content_state *state = ITEMS(*history, struct content_state) + i;

		if (content_matches(model, state, survey, file))
			return true;
		if (state->implied_by <= operation ||
		    (state->acknowledged && expectation != EXPECT_SHADOW) ||
		    (state->is_protected && survey->knows_protected) ||
		    is_due(model, state->since, expectation))
			break;
	}
	return false;
}

static const char *judge_view(const struct survey *survey)
{
	const struct model_snapshot *snapshot = survey->snapshot;
	const struct model *model = survey->model;

	if (survey->lost_ino)
		return "a file was protected, and is lost";
	if (survey->digest != ITEMS(model->history, struct tree_state)[snapshot->created].digest)
		return "names or attributes differ";
	if (survey->times_digest != snapshot->times_digest)
		return "times or sizes differ";
	for (size_t i = 0; i < ITEM_COUNT(survey->files, struct found_file); i++) {
		struct found_file file = ITEMS(survey->files, struct found_file)[i];
		uint64_t ino = live_ino(file.ino);
		const struct content_state *states =
			ITEMS(model_node(model, ino)->history, struct content_state);

		if (!content_matches(model, states + frozen_node(snapshot, ino)->state, survey,
				     file))
			return "contents differ";
	}
	return NULL;
}

/* The survey has found nothing yet. */
static const char *compare_view(struct survey survey, const char *name)
{
	struct fs_attr root;
	int err = fs_lookup(survey.fs, SNAPSHOTS_INO, name, &root);

	if (err)
		return strerror(-err);
	err = survey_directory(&survey, root.stat.st_ino);
	fs_forget(survey.fs, root.stat.st_ino, 1);

	const char *verdict = err ? strerror(-err) : judge_view(&survey);

	writer_free(&survey.files);
	writer_free(&survey.digests);
	return verdict;
}

/* Compares each snapshot that the volume has. It leaves the verdict alone if all are right. */
static void take_census(struct survey survey, struct census *census, char *verdict, size_t size)
{
	struct metafs_snapshot query = { 0 };
	const char *fault = NULL;
	size_t index = 0;
	int err;

	while (!fault && (err = fs_describe_snapshot(survey.fs, &query)) != -ENOENT) {
		while ((survey.snapshot = model_snapshot(survey.model, index)) &&
		       !model_is_snapshot(survey.snapshot, query.name))
			index++;
		fault = err		 ? strerror(-err) :
			!survey.snapshot ? "it is unknown, or out of order" :
			survey.snapshot->is_automatic != (query.periods != 0) ?
					   "it is of the wrong kind" :
					   compare_view(survey, query.name);
		if (fault)
			snprintf(verdict, size, "snapshot %.32s: %s", query.name, fault);
		append(&census->found, &index, sizeof index);
		query = (struct metafs_snapshot){ .sequence = query.sequence + 1 };
	}
	census->given_way_count = history_status(volume_parts(survey.fs).history).given_way_count;
}

const char *model_compare_without(const struct model *model, struct fs *fs,
				  enum expectation expectation, disk_mask absent)
{
	static char verdict[128];
	disk_mask parity_disks = space_geometry(volume_parts(fs).space)->parity;
	struct survey survey = { .model = model,
				 .fs = fs,
				 .absent = absent,
				 .parity_stands_in = model_bears(model, absent, parity_disks),
				 .knows_protected =
					 model->protectors & ~absent || !(absent & ~parity_disks) };
	struct census census = { 0 };

	*verdict = '\0';
	take_census(survey, &census, verdict, sizeof verdict);
	if (*verdict) {
		writer_free(&census.found);
		return verdict;
	}

	int err = survey_directory(&survey, ROOT_INO);
	size_t operation = matching_operation(model, survey.digest, &census, expectation,
					      survey.knows_protected);

	if (err)
		snprintf(verdict, sizeof verdict, "reading the volume: %s", strerror(-err));
	else if (survey.lost_ino)
		snprintf(verdict, sizeof verdict, "inode %" PRIu64 " was protected, and is lost",
			 survey.lost_ino);
	else if (operation == SIZE_MAX)
		snprintf(verdict, sizeof verdict,
			 "names, attributes or snapshots are in no state that they may be in");
	for (size_t i = 0; !*verdict && i < ITEM_COUNT(survey.files, struct found_file); i++) {
		struct found_file file = ITEMS(survey.files, struct found_file)[i];

		if (!content_is_allowed(model, &survey, file, operation, expectation))
			snprintf(verdict, sizeof verdict,
				 "inode %" PRIu64 " has contents that it may not have", file.ino);
	}
	writer_free(&survey.files);
	writer_free(&survey.digests);
	writer_free(&census.found);
	return *verdict ? verdict : NULL;
}

const char *model_compare(const struct model *model, struct fs *fs, enum expectation expectation)
{
	return model_compare_without(model, fs, expectation, 0);
}
