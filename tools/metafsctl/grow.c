/* metafsctl grow: makes a mounted volume fill devices that have been enlarged. */
#include "metafsctl.h"

int command_grow(const struct arguments *arguments)
{
	struct mounted volume = open_volume(arguments->operands[0]);
	struct metafs_growth growth = { 0 };

	ask(&volume, METAFS_IOC_GROW, &growth, "grow");
	if (arguments->json) {
		print_json(json_pack("{so so}", "stick_gain_bytes",
				     number_json(growth.stick_gain_bytes), "disk_gain_bytes",
				     number_json(growth.disk_gain_bytes)));
		return EXIT_SUCCESS;
	}
	if (growth.stick_gain_bytes)
		printf("The stick has gained %s.\n", size_text(growth.stick_gain_bytes).text);
	if (growth.disk_gain_bytes)
		printf("The disk has gained %s.\n", size_text(growth.disk_gain_bytes).text);
	if (!growth.stick_gain_bytes && !growth.disk_gain_bytes)
		puts("The volume fills its devices already; enlarge the partition or image first.");
	return EXIT_SUCCESS;
}
