/*
 * Finding the journal without its anchors. Commit sequences only rise, so the block whose first
 * page has the highest is the journal's last, and the newest checkpoint is in it or shortly before.
 */
#include "base/containers.h"
#include "store/journal.h"

/* Far more than a journal ever holds. It ends the search on a device full of forged pages. */
#define SEARCH_MAX_BYTES (2 * COMMIT_MAX_BYTES)

struct first_page {
	uint64_t sequence;
	uint32_t block;
};

/*
 * NULL unless the page can be read, and has a credible sequence. The magic number is read first,
 * which rules out most pages cheaply.
 */
static const struct ondisk_journal_page *page_in(const struct flash *flash, uint32_t block,
						 uint32_t number, void *buffer)
{
	size_t size = flash->superblock.page_bytes;
	const struct ondisk_journal_page *page = buffer;

	if (flash_read(flash, block, number * size, buffer, IO_ALIGN) ||
	    le64_get(page->seal.magic) != JOURNAL_MAGIC ||
	    (size > IO_ALIGN && flash_read(flash, block, number * size, buffer, size)) ||
	    !journal_page_at(flash, page))
		return NULL;
	return le64_get(page->sequence) <= COUNTER_CREDIBLE ? page : NULL;
}

static int latest_first(const void *a, const void *b)
{
	return COMPARE(((const struct first_page *)b)->sequence,
		       ((const struct first_page *)a)->sequence);
}

/*
 * Of two checkpoints with the same sequence, prefer the one at the start of a block: it was written
 * after a power cut had interrupted the other.
 */
static bool is_likelier(const struct journal_position *a, const struct journal_position *b)
{
	return a->sequence != b->sequence ? a->sequence > b->sequence : a->page < b->page;
}

static void add_checkpoint(struct journal_search *search, struct journal_position found)
{
	for (size_t i = 0; i < search->checkpoint_count; i++)
		if (is_likelier(&found, &search->checkpoints[i])) {
			struct journal_position displaced = search->checkpoints[i];

			search->checkpoints[i] = found;
			found = displaced;
		}
	if (search->checkpoint_count < SEARCH_CHECKPOINTS)
		search->checkpoints[search->checkpoint_count++] = found;
}

static void search_block(const struct flash *flash, uint32_t block, void *buffer,
			 struct journal_search *search)
{
	for (uint32_t number = 0; number < flash_pages_per_block(flash); number++) {
		const struct ondisk_journal_page *page = page_in(flash, block, number, buffer);

		if (!page)
			continue;
		if (le64_get(page->sequence) > search->newest_sequence) {
			search->newest_sequence = le64_get(page->sequence);
			search->newest_version = le64_get(page->version);
		}
		if (le32_get(page->flags) & COMMIT_CHECKPOINT && !le32_get(page->body_offset))
			add_checkpoint(search, (struct journal_position){ le64_get(page->sequence),
									  le64_get(page->link),
									  block, number });
	}
}

/* A block that begins later than the second checkpoint could still hold a better one. */
static bool has_enough(const struct journal_search *search, const struct first_page *searched_last)
{
	return search->checkpoint_count > 1 &&
	       search->checkpoints[1].sequence > searched_last->sequence;
}

int journal_search(const struct flash *flash, struct journal_search *search)
{
	uint32_t blocks = superblock_blocks_within(&flash->superblock, flash->device->size_bytes);
	struct first_page *firsts = calloc(blocks + 1, sizeof *firsts);
	void *buffer = io_alloc(flash->superblock.page_bytes);
	int err = firsts && buffer ? 0 : -ENOMEM;
	size_t count = 0;

	*search = (struct journal_search){ 0 };
	for (uint32_t block = 0; !err && block < blocks && !flash->device->is_gone; block++) {
		/* One bad page must not hide a block. */
		const struct ondisk_journal_page *page = page_in(flash, block, 0, buffer);

		if (!page && flash_pages_per_block(flash) > 1)
			page = page_in(flash, block, 1, buffer);
		if (page)
			firsts[count++] = (struct first_page){ le64_get(page->sequence), block };
	}
	if (count)
		qsort(firsts, count, sizeof *firsts, latest_first);
	count = MIN(count, SEARCH_MAX_BYTES / flash->superblock.block_bytes);
	for (size_t i = 0; i < count && !(i && has_enough(search, &firsts[i - 1])); i++)
		search_block(flash, firsts[i].block, buffer, search);
	free(buffer);
	free(firsts);
	return err;
}

bool journal_restarted_since(const struct flash *flash, uint64_t sequence)
{
	void *buffer = flash->free_count ? io_alloc(flash->superblock.page_bytes) : NULL;
	const struct ondisk_journal_page *page =
		buffer ? page_in(flash, flash_next_free(flash), 0, buffer) : NULL;
	bool has_restarted = page && le32_get(page->flags) & COMMIT_CHECKPOINT &&
			     le64_get(page->sequence) >= sequence;

	free(buffer);
	return has_restarted;
}
