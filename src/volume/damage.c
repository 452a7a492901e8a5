#include "volume/damage.h"

#include "volume/file.h"

struct damage damage_of(uint64_t ino, const struct slice *slice, int verdict)
{
	return (struct damage){
		.ino = ino,
		.bytes = slice->live,
		.cause = verdict == -EBADMSG ? METAFS_WRONG_CHECKSUM : METAFS_UNREADABLE,
		.disk_offset = slice->unit.disk.start,
		.checksum = slice->unit.checksum,
	};
}

static bool is_overwritten_in_memory(struct fs *fs, uint64_t ino, struct range bytes)
{
	const struct inode *inode = inode_find(fs, ino);
	uint64_t window = round_down(bytes.start, WINDOW_BYTES);
	sector_mask sectors =
		sectors_touching((struct range){ bytes.start - window, bytes.end - window },
				 space_geometry(fs->space)->sector_bytes);

	return inode && inode->file && !(sectors & ~file_buffered_sectors(inode->file, window));
}

static int try_confirm(struct fs *fs, struct txn *txn, const struct damage *damage, bool needs_name)
{
	struct segment segment;
	struct node node;
	int err = node_load_file(fs, txn, damage->ino, &node);

	if (!err && needs_name && !node.nlink)
		err = -ENOENT;
	if (err || damage->cause == METAFS_NOT_WRITTEN)
		return err;
	err = segment_load(fs, txn, &node, damage->bytes.start, &segment);
	if (err)
		return err;
	for (size_t i = segment_index_after(&segment, damage->bytes.start);
	     i < segment.count && segment.slices[i].live.start < damage->bytes.end; i++) {
		const struct slice *slice = &segment.slices[i];

		if (slice->unit.disk.start == damage->disk_offset &&
		    slice->unit.checksum == damage->checksum &&
		    !is_overwritten_in_memory(fs, damage->ino, slice->live))
			return 0;
	}
	return -ENOENT;
}

int damage_confirm(struct fs *fs, const struct damage *damage)
{
	return TRANSACT(fs->store, try_confirm(fs, txn, damage, false));
}

static struct key list_key(void)
{
	return key_of(SPACE_DAMAGE, 0, 0);
}

static int try_save(struct txn *txn, const struct damage_list *list)
{
	uint8_t bytes[VALUE_PORTABLE_BYTES];
	struct writer out = WRITER_OVER(bytes);

	for (const struct damage *at = list->entries; at < list->entries + list->count; at++) {
		put_varint(&out, at->cause);
		put_varint(&out, at->ino);
		put_varint(&out, at->bytes.start);
		put_varint(&out, range_length(at->bytes));
		put_varint(&out, at->disk_offset);
		put_u64(&out, at->checksum);
		put_signed(&out, (uint64_t)at->seconds);
	}
	if (list->count)
		txn_put(txn, list_key(), &out);
	else
		txn_delete(txn, list_key());
	return 0;
}

/* It reads nothing, so it does not wait. If it fails, this mount still has the list. */
static void save(struct fs *fs)
{
	if (!fs->options.read_only)
		TRANSACT(fs->store, try_save(txn, &fs->damage));
}

static int try_load(struct txn *txn, struct damage_list *list)
{
	struct record record;
	int err = txn_get(txn, list_key(), &record);

	if (err)
		return err;
	for (struct reader in = reader_over(record.value, record.length);
	     in.left && list->count < DAMAGE_REMEMBERED; list->count += !in.failed) {
		struct damage *damage = &list->entries[list->count];

		damage->cause = get_bounded(&in, METAFS_NOT_WRITTEN);
		damage->ino = get_bounded(&in, INO_MAX);
		damage->bytes.start = get_bounded(&in, FILE_MAX_BYTES - 1);
		damage->bytes.end = damage->bytes.start + get_bounded(&in, FILE_MAX_BYTES);
		damage->disk_offset = get_varint(&in);
		damage->checksum = get_u64(&in);
		damage->seconds = (int64_t)get_signed(&in);
	}
	return 0;
}

void damage_load(struct fs *fs)
{
	TRANSACT(fs->store, try_load(txn, &fs->damage));
}

static void drop(struct damage_list *list, struct damage *entry)
{
	memmove(entry, entry + 1, (size_t)(list->entries + --list->count - entry) * sizeof *entry);
}

/* A file's lost writes share one entry, so that they do not push all else out. */
static struct damage *find(struct damage_list *list, const struct damage *like)
{
	for (struct damage *at = list->entries; at < list->entries + list->count; at++)
		if (at->ino == like->ino && at->cause == like->cause &&
		    (at->cause == METAFS_NOT_WRITTEN || (at->bytes.start == like->bytes.start &&
							 at->disk_offset == like->disk_offset)))
			return at;
	return NULL;
}

/* Returns whether the log has yet to hear of it. */
static bool remember(struct fs *fs, struct damage damage)
{
	struct damage_list *list = &fs->damage;
	struct damage *known = find(list, &damage);
	bool is_news = !known || !known->is_logged;

	list->encounters++;
	if (known) {
		known->is_logged = true;
		if (known->bytes.start <= damage.bytes.start &&
		    known->bytes.end >= damage.bytes.end)
			return is_news;
		damage.bytes = (struct range){ MIN(known->bytes.start, damage.bytes.start),
					       MAX(known->bytes.end, damage.bytes.end) };
	}
	if (known || list->count == DAMAGE_REMEMBERED)
		drop(list, known ? known : list->entries);
	damage.seconds = volume_now(fs).tv_sec;
	damage.is_logged = true;
	list->entries[list->count++] = damage;
	save(fs);
	return is_news;
}

void damage_note(struct fs *fs, struct damage damage)
{
	char path[PATH_MAX];

	if (remember(fs, damage) && !fs->options.for_repair)
		log_line(LOG_ERR, "%s: bytes %" PRIu64 " to %" PRIu64 " are damaged on %s: %s",
			 volume_path_text(fs, damage.ino, path), damage.bytes.start,
			 damage.bytes.end - 1, fs->devices.disk->name,
			 damage.cause == METAFS_UNREADABLE ? "the disk cannot read them" :
							     "their checksum is wrong");
}

void damage_note_lost_write(struct fs *fs, uint64_t ino, struct range bytes, int err)
{
	char path[PATH_MAX];

	if (remember(fs,
		     (struct damage){ .ino = ino, .bytes = bytes, .cause = METAFS_NOT_WRITTEN }))
		log_line(LOG_ERR, "%s: what was written from byte %" PRIu64 " on is lost: %s",
			 volume_path_text(fs, ino, path), bytes.start, strerror(-err));
}

/* Takes `good` off either end of the file's entries. */
static void forget(struct fs *fs, uint64_t ino, struct range good, bool of_lost_writes)
{
	struct damage_list *list = &fs->damage;
	bool changed = false;

	for (size_t i = list->count; i--;) {
		struct damage *entry = &list->entries[i];

		if (entry->ino != ino || (entry->cause == METAFS_NOT_WRITTEN) != of_lost_writes ||
		    range_is_empty(range_overlap(entry->bytes, good)))
			continue;
		if (good.start <= entry->bytes.start)
			entry->bytes.start = good.end;
		else if (good.end >= entry->bytes.end)
			entry->bytes.end = good.start;
		else
			continue;
		if (range_is_empty(entry->bytes))
			drop(list, entry);
		changed = true;
	}
	if (changed)
		save(fs);
}

void damage_forget_read(struct fs *fs, uint64_t ino, struct range bytes)
{
	forget(fs, ino, bytes, false);
}

/* Damage on the disk needs no such word: it goes with its unit. */
void damage_forget_replaced(struct fs *fs, uint64_t ino, struct range bytes)
{
	forget(fs, ino, bytes, true);
}

void damage_prune(struct fs *fs)
{
	const struct damage_list before = fs->damage; /* it may change during a wait */

	for (const struct damage *at = before.entries; at < before.entries + before.count; at++) {
		int err = TRANSACT(fs->store, try_confirm(fs, txn, at, true));
		struct damage *entry = err == -ENOENT ? find(&fs->damage, at) : NULL;

		if (entry) {
			drop(&fs->damage, entry);
			save(fs);
		}
	}
}
