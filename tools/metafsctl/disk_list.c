/* metafsctl disk list: each disk's state, use and errors, and what last woke it. */
#include "metafsctl.h"

static const char *disk_state_word(const struct metafs_disk *disk)
{
	static const char *const words[] = {
		[METAFS_DISK_IS_ONLINE] = "online",
		[METAFS_DISK_IS_MISSING] = "missing",
		[METAFS_DISK_IS_FAILED] = "failed",
		[METAFS_DISK_IS_REFUSED] = "refused",
		[METAFS_DISK_IS_LEAVING] = "leaving",
		[METAFS_DISK_IS_BEING_REPLACED] = "being_replaced",
	};

	return disk->state < COUNT_OF(words) ? words[disk->state] : "unknown";
}

static const char *cause_word(const struct metafs_disk *disk)
{
	static const char *const words[] = {
		[0] = "unknown",
		[METAFS_WOKEN_BY_READ] = "read",
		[METAFS_WOKEN_BY_WRITE] = "write",
		[METAFS_WOKEN_BY_SHADOW] = "shadow",
		[METAFS_WOKEN_BY_SCRUB] = "scrub",
		[METAFS_WOKEN_BY_MOVE] = "move",
		[METAFS_WOKEN_BY_PARITY] = "parity",
	};

	return words[disk->woken_cause < COUNT_OF(words) ? disk->woken_cause : 0];
}

static json_t *waking_json(const struct mounted *volume, const struct metafs_disk *disk)
{
	uint64_t ino = disk->woken_ino;

	if (!disk->woken_time)
		return json_null();
	return OBJECT(
		{ "woken_time", time_json(disk->woken_time) },
		{ "cause", json_string(cause_word(disk)) },
		{ "path", ino ? path_json(volume, ino) : json_null() },
		{ "inode", ino ? number_json(ino) : json_null() },
		{ "pid", disk->woken_pid ? number_json(disk->woken_pid) : json_null() },
		{ "process", *disk->woken_process ? name_json(disk->woken_process) : json_null() });
}

static json_t *shadow_json(const struct metafs_disk *disk)
{
	if (disk_is_absent(disk))
		return json_null();
	return OBJECT({ "behind", json_boolean(disk->flags & METAFS_DISK_SHADOW_BEHIND) },
		      { "lag_seconds", number_json(disk->shadow_lag_seconds) },
		      { "written_time", time_json(disk->shadow_written_time) },
		      { "failed", json_boolean(disk->flags & METAFS_DISK_SHADOW_FAILED) },
		      { "no_room", json_boolean(disk->flags & METAFS_DISK_NO_SHADOW) });
}

static json_t *disk_json(const struct mounted *volume, const struct metafs_disk *disk)
{
	return OBJECT({ "number", number_json(disk->number) },
		      { "role", json_string(role_word(disk->role)) },
		      { "device", *disk->path ? name_json(disk->path) : json_null() },
		      { "state", json_string(disk_state_word(disk)) },
		      { "awake", json_boolean(disk->flags & METAFS_DISK_AWAKE) },
		      { "size_bytes", number_json(disk->bytes) },
		      { "capacity_bytes", number_json(disk->capacity_bytes) },
		      { "used_bytes", number_json(disk->used_bytes) },
		      { "free_bytes", number_json(disk->free_bytes) },
		      { "read_bytes", number_json(disk->read_bytes) },
		      { "written_bytes", number_json(disk->written_bytes) },
		      { "read_errors", number_json(disk->read_errors) },
		      { "write_errors", number_json(disk->write_errors) },
		      { "checksum_errors", number_json(disk->checksum_errors) },
		      { "healed", number_json(disk->healed) },
		      { "touched_time", time_json(disk->touched_time) },
		      { "shadow", shadow_json(disk) }, { "woken", waking_json(volume, disk) });
}

json_t *disks_json(const struct mounted *volume, const struct disks *disks)
{
	json_t *list = allocated(json_array());

	for (size_t i = 0; i < disks->count; i++)
		json_array_append_new(list, disk_json(volume, &disks->all[i]));
	return list;
}

static const char *shadow_remark(const struct metafs_disk *disk)
{
	return !disk_is_working(disk)		       ? "" :
	       disk->flags & METAFS_DISK_NO_SHADOW     ? ", no shadow" :
	       disk->flags & METAFS_DISK_SHADOW_FAILED ? ", shadow failed" :
							 "";
}

/* "read of /films/film.mkv by vlc (pid 1234)", or as much of that as is known. */
static void set_waker(struct libscols_line *line, size_t column, const struct mounted *volume,
		      const struct metafs_disk *disk)
{
	json_t *file = disk->woken_ino ? file_json(volume, disk->woken_ino) : NULL;
	char name[4 * sizeof disk->woken_process], process[sizeof name + 32] = "";

	escape_name(name, sizeof name, disk->woken_process);
	if (disk->woken_pid)
		snprintf(process, sizeof process, " by %s%s(pid %" PRIu32 ")", name,
			 *name ? " " : "", disk->woken_pid);
	table_set(line, column, "%s%s%s%s", cause_word(disk), file ? " of " : "",
		  file ? file_text(file).text : "", process);
	json_decref(file);
}

void print_disks(const struct mounted *volume, const struct disks *disks)
{
	static const struct column columns[] = {
		{ "DISK", SCOLS_FL_RIGHT },
		{ "ROLE", 0 },
		{ "DEVICE", 0 },
		{ "STATE", 0 },
		{ "SIZE", SCOLS_FL_RIGHT },
		{ "USED", SCOLS_FL_RIGHT },
		{ "FULL", SCOLS_FL_RIGHT },
		{ "ERRORS", SCOLS_FL_RIGHT },
		{ "WOKEN", 0 },
		{ "FOR", 0 },
	};
	struct libscols_table *table = table_of(columns, COUNT_OF(columns));

	for (const struct metafs_disk *disk = disks->all; disk < disks->all + disks->count;
	     disk++) {
		struct libscols_line *line = table_add_line(table);

		table_set(line, 0, "%" PRIu32, disk->number);
		table_set(line, 1, "%s", role_word(disk->role));
		table_set(line, 2, "%s", *disk->path ? name_text(disk->path).text : "-");
		table_set(line, 3, "%s%s", disk_state_word(disk), shadow_remark(disk));
		table_set(line, 4, "%s", size_text(disk->bytes).text);
		table_set(line, 5, "%s", size_text(disk->used_bytes).text);
		table_set(line, 6, "%.0f %%", percent(disk->used_bytes, disk->capacity_bytes));
		if (disk->healed)
			table_set(line, 7, "%" PRIu64 " (%" PRIu64 " healed)", disk_errors(disk),
				  disk->healed);
		else
			table_set(line, 7, "%" PRIu64, disk_errors(disk));
		if (disk->woken_time) {
			table_set(line, 8, "%s ago", ago(disk->woken_time).text);
			set_waker(line, 9, volume, disk);
		} else {
			table_set(line, 8, "-");
		}
	}
	table_print_and_free(table);
}

int command_disk_list(const struct arguments *arguments)
{
	struct mounted volume = open_volume(arguments->operands[0]);

	require_pool_support(&volume);

	struct disks *disks = disks_read(&volume);
	bool all_work = true;

	for (size_t i = 0; i < disks->count; i++)
		all_work &= disk_is_working(&disks->all[i]);
	if (arguments->json)
		print_json(OBJECT({ "disks", disks_json(&volume, disks) }));
	else if (disks->count)
		print_disks(&volume, disks);
	else
		printf("%s has no disk; metafsctl disk add gives it one.\n", volume.name);
	free(disks);
	return all_work ? EXIT_SUCCESS : EXIT_DAMAGE;
}
