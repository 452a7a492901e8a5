#include "schema/node.h"

/* An optional field starts with its number, doubled, plus 1 if bytes follow instead of a varint. */
enum field {
	FIELD_NLINK = 1, /* absent: 1, or 2 for a directory */
	FIELD_ALLOCATED,
	FIELD_FLAGS,
	FIELD_RDEV,
	FIELD_GENERATION,
	FIELD_TARGET,
	FIELD_INLINE_MAP,
	FIELD_BIRTH, /* absolute: an older writer would change the other times without it */
	FIELD_HOME,
	FIELDS,
};

/* An entry's second part is this, or else the type of a node that lies elsewhere. */
#define ENTRY_EMBEDS 0
#define TYPE_SHIFT 12
#define LATER_FIELDS_MAX_BYTES 2048

bool name_is_valid(struct span name)
{
	return name.length && name.length <= NAME_MAX_BYTES &&
	       !memchr(name.data, '/', name.length) && !memchr(name.data, '\0', name.length) &&
	       !span_equal(name, span_of(".")) && !span_equal(name, span_of(".."));
}

uint64_t name_cookie(uint64_t seed, uint64_t directory, struct span name)
{
	uint64_t hash = checksum_seeded(name.data, name.length, seed + live_ino(directory)) >> 9;

	return MAX(hash, 1) * COOKIE_COLLISIONS;
}

static bool type_is_valid(uint32_t mode)
{
	return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISCHR(mode) || S_ISBLK(mode) ||
	       S_ISFIFO(mode) || S_ISSOCK(mode);
}

static uint32_t usual_nlink(uint32_t mode)
{
	return S_ISDIR(mode) ? 2 : 1;
}

/* A node's times are most often equal or close. */
static void put_time(struct writer *out, struct timespec time, struct timespec base)
{
	put_signed(out, (uint64_t)time.tv_sec - (uint64_t)base.tv_sec);
	put_varint(out, (uint64_t)(time.tv_nsec ^ base.tv_nsec));
}

static struct timespec get_time(struct reader *in, struct timespec base)
{
	struct timespec time;

	time.tv_sec = (time_t)(get_signed(in) + (uint64_t)base.tv_sec);
	time.tv_nsec = (long)get_bounded(in, INT32_MAX) ^ base.tv_nsec;
	if (time.tv_nsec >= SECOND)
		reader_fail(in);
	return time;
}

static void put_number_field(struct writer *out, enum field field, uint64_t value, uint64_t usual)
{
	if (value == usual)
		return;
	put_varint(out, 2 * (uint64_t)field);
	put_varint(out, value);
}

static void put_bytes_field(struct writer *out, enum field field, const void *data, size_t length)
{
	if (!length)
		return;
	put_varint(out, 2 * (uint64_t)field + 1);
	put_varint(out, length);
	put_bytes(out, data, length);
}

static void put_body(struct writer *out, const struct node *node)
{
	put_varint(out, node->mode);
	put_varint(out, node->uid);
	put_varint(out, node->gid);
	put_varint(out, node->size);
	put_time(out, node->mtime, (struct timespec){ 0 });
	put_time(out, node->ctime, node->mtime);
	put_time(out, node->atime, node->ctime);
	put_number_field(out, FIELD_NLINK, node->nlink, usual_nlink(node->mode));
	put_number_field(out, FIELD_ALLOCATED, node->allocated_sectors, 0);
	put_number_field(out, FIELD_FLAGS, node->flags, 0);
	put_number_field(out, FIELD_RDEV, node->rdev, 0);
	put_number_field(out, FIELD_GENERATION, node->generation, 0);
	put_bytes_field(out, FIELD_TARGET, node->target.data, node->target.length);
	put_bytes_field(out, FIELD_INLINE_MAP, node->inline_map, node->inline_map_bytes);
	put_number_field(out, FIELD_BIRTH, node->birth, 0);
	put_number_field(out, FIELD_HOME, node->home, 0);
	put_bytes(out, node->later_fields.data, node->later_fields.length);
}

static struct span get_span(struct reader *in, size_t most)
{
	size_t length = get_bounded(in, most);
	const uint8_t *data = get_bytes(in, length);

	return (struct span){ data, data ? length : 0 };
}

static void get_field(struct reader *in, uint64_t tag, struct node *node)
{
	switch (tag) {
	case 2 * FIELD_NLINK:
		node->nlink = (uint32_t)get_bounded(in, LINK_MAX_COUNT);
		break;
	case 2 * FIELD_ALLOCATED:
		node->allocated_sectors = get_bounded(in, UINT64_MAX / DISK_END_BYTES);
		break;
	case 2 * FIELD_FLAGS:
		node->flags = (uint32_t)get_bounded(in, UINT32_MAX);
		break;
	case 2 * FIELD_RDEV:
		node->rdev = get_varint(in);
		break;
	case 2 * FIELD_GENERATION:
		node->generation = (uint32_t)get_bounded(in, UINT32_MAX);
		break;
	case 2 * FIELD_BIRTH:
		node->birth = get_varint(in);
		break;
	case 2 * FIELD_HOME:
		node->home = get_varint(in);
		break;
	case 2 * FIELD_TARGET + 1:
		node->target = get_span(in, SYMLINK_MAX_BYTES);
		break;
	case 2 * FIELD_INLINE_MAP + 1: {
		struct span map = get_span(in, INLINE_MAP_MAX_BYTES);

		node->inline_map_bytes = map.length;
		if (map.length)
			memcpy(node->inline_map, map.data, map.length);
		break;
	}
	default:
		reader_fail(in);
	}
}

static void get_fields(struct reader *in, struct node *node)
{
	while (in->left) {
		struct span rest = { in->at, in->left };
		uint64_t tag = get_varint(in);

		/* Fields ascend, so the rest is all unknown. */
		if (tag / 2 >= FIELDS && rest.length <= LATER_FIELDS_MAX_BYTES) {
			node->later_fields = rest;
			return;
		}
		get_field(in, tag, node);
	}
}

static int get_body(struct reader *in, struct node *node)
{
	node->mode = (uint32_t)get_bounded(in, S_IFMT | ALLPERMS);
	node->uid = (uint32_t)get_bounded(in, UINT32_MAX);
	node->gid = (uint32_t)get_bounded(in, UINT32_MAX);
	node->size = get_bounded(in, FILE_MAX_BYTES);
	node->mtime = get_time(in, (struct timespec){ 0 });
	node->ctime = get_time(in, node->mtime);
	node->atime = get_time(in, node->ctime);
	node->nlink = usual_nlink(node->mode);
	get_fields(in, node);

	bool target_is_sound =
		S_ISLNK(node->mode) ?
			node->target.length && node->size == node->target.length &&
				!memchr(node->target.data, '\0', node->target.length) :
			!node->target.length;

	return !in->failed && type_is_valid(node->mode) && target_is_sound &&
			       (S_ISREG(node->mode) || !node->inline_map_bytes) ?
		       0 :
		       -EUCLEAN;
}

/* A record that is seen in a snapshot leads to that snapshot's nodes. 0 if it cannot. */
static uint64_t ino_seen_from(struct key key, uint64_t ino)
{
	uint64_t id = key_id(key);

	if (!is_in_snapshot(id))
		return is_in_snapshot(ino) ? 0 : ino;
	if (id == SNAPSHOTS_INO || (is_top_of_snapshots(id) && key_space(key) == SPACE_BACK))
		return ino;
	return ino && !(ino >> SNAPSHOT_INO_BITS) ? ino_in_snapshot(snapshot_of(id), ino) : 0;
}

int entry_decode(const struct record *record, struct entry *entry)
{
	struct reader in = reader_over(record->value, record->length);

	entry->key = record->key;
	entry->name = get_span(&in, NAME_MAX_BYTES);

	uint8_t kind = get_u8(&in);

	uint64_t stated_ino = get_bounded(&in, INO_MAX);

	entry->ino = stated_ino > ROOT_INO ? ino_seen_from(record->key, stated_ino) : 0;
	entry->embeds_node = kind == ENTRY_EMBEDS;
	entry->body = in;
	entry->type = entry->embeds_node ? get_varint(&in) & S_IFMT : (uint32_t)kind << TYPE_SHIFT;
	if (in.failed || !name_is_valid(entry->name) || !entry->ino ||
	    entry->ino == key_id(record->key) || record->key.minor < FIRST_COOKIE ||
	    record->key.minor > INT64_MAX || entry->type & ~(uint32_t)S_IFMT ||
	    !type_is_valid(entry->type) || (S_ISDIR(entry->type) && !entry->embeds_node))
		return -EUCLEAN;
	return 0;
}

int node_decode(const struct record *record, struct node *node)
{
	struct reader in = reader_over(record->value, record->length);

	memset(node, 0, offsetof(struct node, inline_map));
	node->key = record->key;
	node->ino = key_id(record->key);
	if (key_space(record->key) == SPACE_ENTRY) {
		struct entry entry;

		if (entry_decode(record, &entry) || !entry.embeds_node)
			return -EUCLEAN;
		node->ino = entry.ino;
		node->name = entry.name;
		in = entry.body;
	}
	return get_body(&in, node);
}

int back_decode(const struct record *record, uint64_t *directory)
{
	struct reader in = reader_over(record->value, record->length);

	*directory = ino_seen_from(record->key, get_bounded(&in, INO_MAX));
	return *directory ? 0 : -EUCLEAN;
}

static void put_entry_head(struct writer *out, struct span name, uint8_t kind, uint64_t ino)
{
	put_varint(out, name.length);
	put_bytes(out, name.data, name.length);
	put_u8(out, kind);
	put_varint(out, ino);
}

void node_encode(const struct node *node, struct writer *out)
{
	if (key_space(node->key) == SPACE_ENTRY)
		put_entry_head(out, node->name, ENTRY_EMBEDS, node->ino);
	put_body(out, node);
}

static void write_node(struct txn *txn, const struct node *node,
		       void (*write)(struct txn *, struct key, const struct writer *))
{
	uint8_t bytes[VALUE_PORTABLE_BYTES];
	struct writer out = WRITER_OVER(bytes);

	node_encode(node, &out);
	write(txn, node->key, &out);
}

void node_put(struct txn *txn, const struct node *node)
{
	write_node(txn, node, txn_put);
}

void node_insert(struct txn *txn, const struct node *node)
{
	write_node(txn, node, txn_insert);
}

void link_insert(struct txn *txn, struct key key, struct span name, const struct node *node)
{
	uint8_t bytes[2 * NAME_MAX_BYTES];
	struct writer out = WRITER_OVER(bytes);

	put_entry_head(&out, name, (uint8_t)(node->mode >> TYPE_SHIFT), node->ino);
	txn_insert(txn, key, &out);
}

void back_encode(struct key entry_key, struct writer *out)
{
	put_varint(out, key_id(entry_key));
}

void back_insert(struct txn *txn, uint64_t ino, struct key entry_key)
{
	uint8_t bytes[16];
	struct writer out = WRITER_OVER(bytes);

	back_encode(entry_key, &out);
	txn_insert(txn, key_of(SPACE_BACK, ino, entry_key.minor), &out);
}
