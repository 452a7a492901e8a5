/* metafsctl grow: makes a mounted volume fill devices that have been enlarged. */
#include "metafsctl.h"

static void print_disk_gains(const struct mounted *volume, const struct disks *before,
			     uint64_t gain_bytes)
{
	if (before->count < 2) {
		printf("The disk has gained %s.\n", size_text(gain_bytes).text);
		return;
	}

	struct disks *after = disks_read(volume);

	for (size_t i = 0; i < before->count; i++) {
		const struct metafs_disk *then = &before->all[i],
					 *now = disks_find(after, then->number);

		if (now && now->bytes > then->bytes)
			printf("Disk %" PRIu32 " has gained %s.\n", now->number,
			       size_text(now->bytes - then->bytes).text);
	}
	free(after);
}

static void print_growth(const struct mounted *volume, const struct disks *before,
			 const struct metafs_growth *growth)
{
	if (growth->stick_gain_bytes)
		printf("The stick has gained %s.\n", size_text(growth->stick_gain_bytes).text);
	if (growth->disk_gain_bytes)
		print_disk_gains(volume, before, growth->disk_gain_bytes);
	if (!growth->stick_gain_bytes && !growth->disk_gain_bytes)
		puts("The volume fills its devices already; enlarge the partition or image first.");
	print_unreached_disks(volume);
}

int command_grow(const struct arguments *arguments)
{
	struct mounted volume = open_volume(arguments->operands[0]);
	struct disks *before = disks_read(&volume);
	struct metafs_growth growth = { 0 };

	ask(&volume, METAFS_IOC_GROW, &growth, "grow");
	if (arguments->json)
		print_json(OBJECT({ "stick_gain_bytes", number_json(growth.stick_gain_bytes) },
				  { "disk_gain_bytes", number_json(growth.disk_gain_bytes) }));
	else
		print_growth(&volume, before, &growth);
	free(before);
	return EXIT_SUCCESS;
}
