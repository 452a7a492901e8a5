/* metafsctl extents: where a file's contents lie on the disks. */
#include "metafsctl.h"

/* A daemon that knows no pools leaves it 0. */
static uint32_t disk_of(const struct metafs_extent *extent)
{
	return extent->disk ?: 1;
}

static json_t *extent_json(const struct metafs_extent *extent)
{
	return OBJECT({ "offset", number_json(extent->offset) },
		      { "length", number_json(extent->length) },
		      { "disk", number_json(disk_of(extent)) },
		      { "disk_offset", number_json(extent->disk_offset) },
		      { "preallocated", json_boolean(extent->flags & METAFS_EXTENT_PREALLOCATED) });
}

static void add_extent(struct libscols_table *table, const struct metafs_extent *extent)
{
	struct libscols_line *line = table_add_line(table);

	table_set(line, 0, "%" PRIu64, extent->offset);
	table_set(line, 1, "%" PRIu64, extent->length);
	table_set(line, 2, "%" PRIu64, extent->disk_offset);
	table_set(line, 3, "%s",
		  extent->flags & METAFS_EXTENT_PREALLOCATED ? "preallocated" : "written");
	table_set(line, 4, "%" PRIu32, disk_of(extent));
}

int command_extents(const struct arguments *arguments)
{
	static const struct column columns[] = { { "OFFSET", SCOLS_FL_RIGHT },
						 { "LENGTH", SCOLS_FL_RIGHT },
						 { "DISK OFFSET", SCOLS_FL_RIGHT },
						 { "STATE", 0 },
						 { "DISK", SCOLS_FL_RIGHT } };
	struct mounted file = open_file(arguments->operands[0]);
	struct libscols_table *table = table_of(columns, COUNT_OF(columns));
	json_t *array = allocated(json_array());
	struct metafs_extents list = { 0 };

	do {
		ask(&file, METAFS_IOC_EXTENTS, &list, "list the extents of");
		for (size_t i = 0; i < MIN(list.count, METAFS_MAX_EXTENTS); i++) {
			const struct metafs_extent *extent = &list.extents[i];

			if (arguments->json)
				json_array_append_new(array, extent_json(extent));
			else
				add_extent(table, extent);
			list.offset = extent->offset + extent->length;
		}
	} while (list.count);
	if (arguments->json)
		print_json(json_pack("{sO}", "extents", array));
	else if (scols_table_is_empty(table))
		printf("%s has nothing on the disk.\n", file.name);
	table_print_and_free(table);
	json_decref(array);
	return EXIT_SUCCESS;
}
