#include "support/model_lists.h"

const char *const model_xattr_names[MODEL_XATTRS] = { "user.a", "user.title", "trusted.z" };

bool model_is_allocating;

struct model_node *model_node(const struct model *model, uint64_t ino)
{
	return ino < ITEM_COUNT(model->nodes, struct model_node) ?
		       ITEMS(model->nodes, struct model_node) + ino :
		       NULL;
}

size_t model_entry_count(const struct model *model)
{
	return ITEM_COUNT(model->entries, struct model_entry);
}

struct model_entry *model_entry(const struct model *model, size_t index)
{
	return ITEMS(model->entries, struct model_entry) + index;
}

struct model_snapshot *model_snapshot(const struct model *model, size_t index)
{
	return index < ITEM_COUNT(model->snapshots, struct model_snapshot) ?
		       ITEMS(model->snapshots, struct model_snapshot) + index :
		       NULL;
}

static void remember_content(struct model *model, struct model_node *node)
{
	struct content_state state = { node->size, ITEM_COUNT(node->digests, uint64_t),
				       model->now, SIZE_MAX,
				       false,	   false };

	for (uint64_t at = 0; at < node->size; at += WINDOW_BYTES)
		append_digest(&node->digests, node->bytes, window_at(at, node->size));
	append(&node->history, &state, sizeof state);
}

static uint64_t add_node(struct model *model, struct model_node node)
{
	remember_content(model, &node);
	append(&model->nodes, &node, sizeof node);
	return ITEM_COUNT(model->nodes, struct model_node) - 1;
}

void model_init(struct model *model)
{
	*model = (struct model){ 0 };
	add_node(model, (struct model_node){ 0 });
	add_node(model, (struct model_node){ .mode = S_IFDIR | 0755, .nlink = 2 });
	model_record(model);
}

void model_destroy(struct model *model)
{
	for (uint64_t ino = 0; model_node(model, ino); ino++) {
		free(model_node(model, ino)->bytes);
		writer_free(&model_node(model, ino)->history);
		writer_free(&model_node(model, ino)->digests);
		writer_free(&model_node(model, ino)->exposed);
	}
	for (size_t i = 0; model_snapshot(model, i); i++)
		writer_free(&model_snapshot(model, i)->nodes);
	writer_free(&model->snapshots);
	writer_free(&model->nodes);
	writer_free(&model->entries);
	writer_free(&model->history);
}

static struct model_entry *find(const struct model *model, uint64_t directory, const char *name)
{
	for (size_t i = 0; i < model_entry_count(model); i++) {
		struct model_entry *entry = model_entry(model, i);

		if (entry->directory == directory && (!name || !strcmp(entry->name, name)))
			return entry;
	}
	return NULL;
}

static bool is_directory(const struct model *model, uint64_t ino)
{
	return S_ISDIR(model_node(model, ino)->mode);
}

static void add_entry(struct model *model, uint64_t directory, const char *name, uint64_t ino)
{
	struct model_entry entry = { .directory = directory, .ino = ino };

	snprintf(entry.name, sizeof entry.name, "%s", name);
	append(&model->entries, &entry, sizeof entry);
	model_node(model, ino)->nlink++;
	model_node(model, directory)->nlink += is_directory(model, ino);
}

static void remove_entry(struct model *model, uint64_t directory, const char *name)
{
	struct model_entry *entry = find(model, directory, name);

	model_node(model, entry->ino)->nlink--;
	model_node(model, directory)->nlink -= is_directory(model, entry->ino);
	*entry = *model_entry(model, model_entry_count(model) - 1);
	model->entries.length -= sizeof *entry;
}

int model_create(struct model *model, uint64_t directory, const char *name, uint32_t mode,
		 const char *target, uint64_t *ino)
{
	if (find(model, directory, name))
		return -EEXIST;
	*ino = add_node(model,
			(struct model_node){
				.mode = mode,
				.nlink = S_ISDIR(mode),
				.target_digest = target ? checksum(target, strlen(target)) : 0 });
	add_entry(model, directory, name, *ino);
	return 0;
}

uint64_t model_create_unnamed(struct model *model, uint32_t mode)
{
	return add_node(model, (struct model_node){ .mode = mode });
}

int model_link(struct model *model, uint64_t ino, uint64_t directory, const char *name)
{
	if (find(model, directory, name))
		return -EEXIST;
	if (is_directory(model, ino))
		return -EPERM;
	add_entry(model, directory, name, ino);
	return 0;
}

static int check_removable(const struct model *model, uint64_t ino, bool expects_directory)
{
	if (is_directory(model, ino) != expects_directory)
		return expects_directory ? -ENOTDIR : -EISDIR;
	return find(model, ino, NULL) ? -ENOTEMPTY : 0;
}

int model_remove(struct model *model, uint64_t directory, const char *name, bool expects_directory)
{
	const struct model_entry *entry = find(model, directory, name);
	int err = entry ? check_removable(model, entry->ino, expects_directory) : -ENOENT;

	if (!err)
		remove_entry(model, directory, name);
	return err;
}

static bool lies_within(const struct model *model, uint64_t ino, uint64_t ancestor)
{
	for (size_t i = 0; ino != ancestor && i < model_entry_count(model); i++)
		if (model_entry(model, i)->ino == ino)
			return lies_within(model, model_entry(model, i)->directory, ancestor);
	return ino == ancestor;
}

static struct content_state *present_content(const struct model *model, uint64_t ino)
{
	const struct writer *history = &model_node(model, ino)->history;

	return (struct content_state *)(history->data + history->length) - 1;
}

static void imply_content(struct model *model, uint64_t ino, size_t operation)
{
	struct content_state *state = present_content(model, ino);

	state->implied_by = MIN(state->implied_by, operation);
}

int model_rename(struct model *model, uint64_t directory, const char *name, uint64_t new_directory,
		 const char *new_name, unsigned flags)
{
	const struct model_entry *source = find(model, directory, name);
	const struct model_entry *target = find(model, new_directory, new_name);
	bool exchanges = flags & RENAME_EXCHANGE;

	if (!source || (exchanges && !target))
		return -ENOENT;
	if (target && flags & RENAME_NOREPLACE)
		return -EEXIST;

	uint64_t moved = source->ino, other = target ? target->ino : 0;
	int err =
		other && !exchanges ? check_removable(model, other, is_directory(model, moved)) : 0;

	if (moved == other)
		return 0;
	if (!err && (lies_within(model, new_directory, moved) ||
		     (exchanges && lies_within(model, directory, other))))
		err = -EINVAL;
	if (err)
		return err;
	remove_entry(model, directory, name);
	if (other) {
		remove_entry(model, new_directory, new_name);
		imply_content(model, moved, operation_count(model));
	}
	add_entry(model, new_directory, new_name, moved);
	if (exchanges) {
		add_entry(model, directory, name, other);
		imply_content(model, other, operation_count(model));
	}
	return 0;
}

static void expose(struct model_node *node, struct range range)
{
	append(&node->exposed, &range, sizeof range);
}

static void set_size(struct model_node *node, size_t size)
{
	size_t end = MIN(size, node->size);

	/* The last sector may be written anew. */
	if (size != node->size)
		expose(node, (struct range){ round_down(end, WINDOW_BYTES), end });
	model_is_allocating = true;
	node->bytes = realloc(node->bytes, size + 1);
	model_is_allocating = false;
	assert_non_null(node->bytes);
	if (size > node->size)
		memset(node->bytes + node->size, 0, size - node->size);
	node->size = size;
}

void model_resize(struct model *model, uint64_t ino, size_t size)
{
	set_size(model_node(model, ino), size);
	remember_content(model, model_node(model, ino));
}

void model_write(struct model *model, uint64_t ino, struct range range, const uint8_t *data)
{
	struct model_node *node = model_node(model, ino);

	expose(node, range);
	if (data) {
		set_size(node, MAX(node->size, range.end));
		memcpy(node->bytes + range.start, data, range_length(range));
	} else if (range.start < MIN(range.end, node->size)) {
		memset(node->bytes + range.start, 0, MIN(range.end, node->size) - range.start);
	}
	remember_content(model, node);
}

void model_record(struct model *model)
{
	struct tree_state state = { .since = model->now };

	for (size_t i = 0; i < model_entry_count(model); i++) {
		const struct model_entry *entry = model_entry(model, i);

		state.digest += entry_digest(entry->directory, entry->name, entry->ino,
					     model_node(model, entry->ino));
	}
	append(&model->history, &state, sizeof state);
}

uint64_t model_times_digest(const struct stat *status)
{
	const int64_t fields[] = { (int64_t)live_ino(status->st_ino), status->st_mtim.tv_sec,
				   status->st_mtim.tv_nsec,	      status->st_ctim.tv_sec,
				   status->st_ctim.tv_nsec,	      status->st_size };

	return checksum(fields, sizeof fields);
}

bool model_is_snapshot(const struct model_snapshot *snapshot, const char *name)
{
	return !strncmp(name, snapshot->name, strlen(snapshot->name) + !snapshot->is_automatic);
}

struct model_snapshot *model_take_snapshot(struct model *model, const char *name,
					   uint64_t times_digest)
{
	struct model_snapshot snapshot = { .created = operation_count(model),
					   .deleted = SIZE_MAX,
					   .times_digest = times_digest };
	const struct model_node *node;

	snprintf(snapshot.name, sizeof snapshot.name, "%s", name);
	for (uint64_t ino = 0; (node = model_node(model, ino)); ino++) {
		struct frozen_node frozen = { ITEM_COUNT(node->history, struct content_state) - 1,
					      node->exposed.length };

		append(&snapshot.nodes, &frozen, sizeof frozen);
		imply_content(model, ino, snapshot.created);
	}
	append(&model->snapshots, &snapshot, sizeof snapshot);
	model_record(model);
	return model_snapshot(model, ITEM_COUNT(model->snapshots, struct model_snapshot) - 1);
}

void model_delete_snapshot(struct model *model, struct model_snapshot *snapshot)
{
	snapshot->deleted = operation_count(model);
	model_record(model);
}

bool model_starts_with(const struct model *model, const struct model_snapshot *snapshot,
		       uint64_t ino, struct span bytes)
{
	const struct model_node *node = model_node(model, ino);
	const struct content_state *state =
		ITEMS(node->history, struct content_state) + frozen_node(snapshot, ino)->state;

	return bytes.length == MIN(state->size, WINDOW_BYTES) &&
	       (!bytes.length || checksum(bytes.data, bytes.length) ==
					 ITEMS(node->digests, uint64_t)[state->first_digest]);
}

void model_committed(struct model *model)
{
	model->durable = operation_count(model) - 1;
}

void model_synced(struct model *model, uint64_t ino)
{
	model_committed(model);
	present_content(model, ino)->acknowledged = true;
}

void model_synced_all(struct model *model)
{
	for (uint64_t ino = 0; model_node(model, ino); ino++)
		model_synced(model, ino);
}

void model_protected(struct model *model, disk_mask parity_disks)
{
	model->protectors = parity_disks;
	model->protected = model->durable;
	model->protections++;
	for (uint64_t ino = 0; model_node(model, ino); ino++) {
		model_node(model, ino)->exposed.length = 0;
		present_content(model, ino)->is_protected = true;
	}
	for (size_t i = 0; model_snapshot(model, i); i++)
		for (uint64_t ino = 0; frozen_node(model_snapshot(model, i), ino); ino++)
			frozen_node(model_snapshot(model, i), ino)->is_exposed = false;
}

bool model_bears(const struct model *model, disk_mask absent, disk_mask parity_disks)
{
	return disks_in(absent & ~parity_disks) <= disks_in(model->protectors & ~absent);
}
