#include "fs/outage.h"

unsigned devices_outages(const struct devices *devices)
{
	const struct device *all[] = { devices->stick, devices->disk, devices->journal };
	unsigned outages = 0;

	for (size_t i = 0; i < COUNT_OF(all); i++)
		outages += all[i] ? all[i]->outages : 0;
	return outages;
}

int devices_check_present(const struct devices *devices, unsigned outages_before,
			  struct error *error)
{
	const struct device *all[] = { devices->stick, devices->disk, devices->journal };
	bool any_went = devices_outages(devices) != outages_before;

	for (size_t i = 0; i < COUNT_OF(all); i++)
		if (all[i] && (all[i]->is_gone || (any_went && all[i]->outages)))
			return FAIL(
				error, -ENODEV,
				"%s stopped answering, which is no sign of damage; check its cable and its power, and try again",
				all[i]->name);
	return 0;
}
