/* Reading the parity disks against the checksums in their rows, as a part of a scrub. */
#include "check/internal.h"

/* Damage is noted to within this many rows. */
#define ROWS_PER_STEP 16

static int scrub_rows(struct check *check, unsigned number, uint64_t end, enum scrub_pass pass,
		      struct parity_scrub *scrub)
{
	int err = 0;

	while (!err && scrub->row < end) {
		const struct parity_scrub before = *scrub;

		if (devices_outages(&check->devices) != check->outages)
			return -ENODEV;
		err = parity_scrub(check->volume.parity, number, LANE_READ,
				   MIN(end - scrub->row, ROWS_PER_STEP) *
					   geometry_of(check)->row_bytes,
				   scrub);
		if (!err && pass == SCRUB_ALL && scrub->damaged_rows != before.damaged_rows)
			err = rangeset_add(&check->damaged_rows,
					   (struct range){ before.row, scrub->row });
	}
	return err;
}

int scrub_parity_disk(struct check *check, unsigned number, enum scrub_pass pass,
		      uint64_t *damaged_rows)
{
	struct parity_scrub scrub = { 0 };
	int err = 0;

	if (pass == SCRUB_ALL) {
		err = scrub_rows(check, number, UINT64_MAX, pass, &scrub);
		check->report->scrubbed_parity_bytes += scrub.read_bytes;
	}
	for (struct range rows;
	     !err && pass != SCRUB_ALL && rangeset_next(&check->damaged_rows, scrub.row, &rows);) {
		scrub.row = MAX(scrub.row, rows.start);
		err = scrub_rows(check, number, rows.end, pass, &scrub);
	}
	*damaged_rows = scrub.damaged_rows;
	return err;
}

/* parity_scrub has told the task which rows those are. */
void recompute_damaged_parity(struct check *check)
{
	parity_unpause(check->volume.parity);
	parity_mend(check->volume.parity);
	parity_sync(check->volume.parity);
	parity_pause(check->volume.parity);
}
