#include "store/journal.h"

/* How far past the last good page a replay looks for signs of damage, in each block. */
#define SEARCH_BYTES (1 * MiB)
#define SUCCESSOR_SEARCH_BYTES (64 * KiB)
/* How many blocks it tries, when nothing says which is the successor. */
#define NEIGHBOURS_SEARCHED 256
#define READ_MAX_BYTES (2 * MiB)

static size_t page_bytes(const struct journal *journal)
{
	return journal->flash->superblock.page_bytes;
}

static size_t page_capacity(const struct journal *journal)
{
	return page_bytes(journal) - sizeof(struct ondisk_journal_page);
}

static uint64_t pages_for(const struct journal *journal, size_t body_bytes)
{
	return MAX(div_up(body_bytes, page_capacity(journal)), 1);
}

uint64_t journal_footprint(const struct journal *journal, size_t body_bytes)
{
	return pages_for(journal, body_bytes) * page_bytes(journal);
}

void journal_destroy(struct journal *journal)
{
	free(journal->chain);
}

static int chain_push(struct journal *journal, uint32_t block)
{
	uint32_t *chain = reallocarray(journal->chain, journal->chain_length + 1, sizeof *chain);

	if (!chain)
		return -ENOMEM;
	journal->chain = chain;
	chain[journal->chain_length++] = block;
	return 0;
}

int journal_prepare(struct journal *journal, size_t body_bytes, bool restart)
{
	if (restart) {
		journal->current = journal->chain_length;
		journal->next.page = 0;
	}
	uint64_t last_page = journal->next.page + pages_for(journal, body_bytes) - 1;
	size_t last = journal->current + last_page / flash_pages_per_block(journal->flash);

	while (journal->chain_length <= last + 1) {
		uint32_t block;
		int err = flash_allocate(journal->flash, 0, &block);

		if (!err)
			err = chain_push(journal, block);
		if (err)
			return err;
	}
	journal->next.block = journal->chain[journal->current];
	return 0;
}

static void advance(struct journal *journal, const struct ondisk_journal_page *page)
{
	journal->next.link = le64_get(page->seal.checksum);
	journal->bytes += page_bytes(journal);
	if (++journal->next.page == flash_pages_per_block(journal->flash)) {
		journal->next.block = journal->chain[++journal->current];
		journal->next.page = 0;
	}
}

static void fill_page(struct journal *journal, const struct commit *commit, size_t offset,
		      uint8_t *data)
{
	const struct superblock *superblock = &journal->flash->superblock;
	struct ondisk_journal_page *page = (struct ondisk_journal_page *)data;
	size_t length = MIN(commit->body_bytes - offset, page_capacity(journal));

	*page = (struct ondisk_journal_page){
		.sequence = le64_of(journal->next.sequence),
		.version = le64_of(commit->version),
		.mount_id = le64_of(commit->mount_id),
		.link = le64_of(journal->next.link),
		.flags = le32_of(commit->flags),
		.next_block = le32_of(journal->chain[journal->current + 1]),
		.body_bytes = le32_of((uint32_t)commit->body_bytes),
		.body_offset = le32_of((uint32_t)offset),
	};
	memcpy(page->uuid, superblock->uuid, UUID_BYTES);
	memcpy(page + 1, commit->body + offset, length);
	memset(data + sizeof *page + length, 0, page_capacity(journal) - length);
	seal_set(page, superblock->page_bytes, JOURNAL_MAGIC, superblock->salt);
	advance(journal, page);
}

int journal_append(struct journal *journal, const struct commit *commit)
{
	size_t transfer_bytes = MIN(flash_transfer_bytes(journal->flash),
				    journal_footprint(journal, commit->body_bytes));
	uint8_t *pages = io_alloc(transfer_bytes);
	int err = pages ? 0 : -ENOMEM;

	assert(commit->body_bytes && commit->body_bytes <= COMMIT_MAX_BYTES);
	for (size_t offset = 0; !err && offset < commit->body_bytes;) {
		struct journal_position start = journal->next;
		size_t length = 0;

		do {
			fill_page(journal, commit, offset, pages + length);
			offset += page_capacity(journal);
			length += page_bytes(journal);
		} while (offset < commit->body_bytes && length < transfer_bytes &&
			 journal->next.page);
		err = flash_write(journal->flash, start.block, start.page * page_bytes(journal),
				  pages, length);
	}
	free(pages);
	journal->next.sequence++;
	return err ? err : device_flush(journal->flash->device);
}

void journal_trim(struct journal *journal, const struct journal_position *checkpoint,
		  size_t body_bytes)
{
	size_t spent = 0;

	while (journal->chain[spent] != checkpoint->block)
		flash_release(journal->flash, journal->chain[spent++]);
	journal->chain_length -= spent;
	journal->current -= spent;
	memmove(journal->chain, journal->chain + spent,
		journal->chain_length * sizeof *journal->chain);
	journal->bytes = journal_footprint(journal, body_bytes);
}

const struct ondisk_journal_page *journal_page_at(const struct flash *flash, const void *data)
{
	const struct superblock *superblock = &flash->superblock;
	const struct ondisk_journal_page *page = data;

	return seal_holds(page, superblock->page_bytes, JOURNAL_MAGIC, superblock->salt) &&
			       !memcmp(page->uuid, superblock->uuid, UUID_BYTES) ?
		       page :
		       NULL;
}

/* Reads ahead within a block, further each time. */
struct page_reader {
	const struct journal *journal;
	uint32_t block_limit;
	uint8_t *data;
	uint32_t block, first_page, page_count;
	size_t next_bytes;
};

/* `*page` is NULL if what lies there is no page of this volume. */
static int read_page(struct page_reader *reader, uint32_t block, uint32_t number,
		     const struct ondisk_journal_page **page)
{
	const struct flash *flash = reader->journal->flash;
	size_t size = flash->superblock.page_bytes;

	*page = NULL;
	if (block >= reader->block_limit || number >= flash_pages_per_block(flash))
		return 0;
	if (block != reader->block || number - reader->first_page >= reader->page_count) {
		reader->block = block;
		reader->first_page = number;
		reader->page_count = (uint32_t)MIN(MAX(reader->next_bytes / size, 1),
						   flash_pages_per_block(flash) - number);
		reader->next_bytes = MIN(2 * reader->next_bytes, READ_MAX_BYTES);

		int err = flash_read(flash, block, number * size, reader->data,
				     reader->page_count * size);

		if (err)
			return err;
	}
	*page = journal_page_at(flash, reader->data + (number - reader->first_page) * size);
	return 0;
}

static bool continues(const struct journal *journal, const struct ondisk_journal_page *page,
		      const struct commit *commit, size_t offset)
{
	return page && le64_get(page->sequence) == journal->next.sequence &&
	       le64_get(page->link) == journal->next.link &&
	       le32_get(page->body_offset) == offset &&
	       le32_get(page->body_bytes) - 1 < COMMIT_MAX_BYTES &&
	       (!offset || le32_get(page->body_bytes) == commit->body_bytes) &&
	       journal->chain_length <= FLASH_MAX_BLOCKS;
}

/* Returns -ENODATA if no whole commit comes next. */
static int read_commit(struct journal *journal, struct page_reader *reader, struct writer *body,
		       struct commit *commit)
{
	body->length = 0;
	do {
		const struct ondisk_journal_page *page;
		int err = read_page(reader, journal->next.block, journal->next.page, &page);

		if (!err && !continues(journal, page, commit, body->length))
			err = -ENODATA;
		if (!err && journal->chain_length == journal->current + 1)
			err = chain_push(journal, le32_get(page->next_block));
		if (err)
			return err;
		*commit = (struct commit){ .flags = le32_get(page->flags),
					   .version = le64_get(page->version),
					   .mount_id = le64_get(page->mount_id),
					   .body_bytes = le32_get(page->body_bytes) };
		put_bytes(body, page + 1,
			  MIN(commit->body_bytes - body->length, page_capacity(journal)));
		if (body->failed)
			return -ENOMEM;
		advance(journal, page);
	} while (body->length < commit->body_bytes);
	commit->body = body->data;
	return 0;
}

/* Looks for pages from `sequence` on, until `patience` bytes have passed without one. */
static int search_block(struct page_reader *reader, struct journal_position *at, size_t patience,
			struct journal_end *end)
{
	const struct journal *journal = reader->journal;
	uint32_t block = at->block;

	at->block = NO_BLOCK;
	reader->next_bytes = patience;
	for (size_t idle = 0;
	     idle < patience && at->page < flash_pages_per_block(journal->flash);) {
		const struct ondisk_journal_page *page;
		int err = read_page(reader, block, at->page++, &page);

		if (err)
			return err;
		idle += page_bytes(journal);
		if (!page || le64_get(page->sequence) < at->sequence ||
		    le64_get(page->sequence) > COUNTER_CREDIBLE)
			continue;
		idle = 0;
		patience = SEARCH_BYTES;
		at->sequence = le64_get(page->sequence);
		at->block = le32_get(page->next_block);
		end->torn = true;
		end->damaged |= at->sequence > journal->next.sequence;
		end->newest_version = MAX(end->newest_version, le64_get(page->version));
		end->newest_sequence = at->sequence;
	}
	at->page = 0;
	return 0;
}

static int search_past_end(const struct journal *journal, struct page_reader *reader,
			   struct journal_end *end)
{
	struct journal_position at = journal->next;
	int err = search_block(reader, &at, SEARCH_BYTES, end);

	if (at.block == NO_BLOCK && journal->current + 1 < journal->chain_length)
		at.block = journal->chain[journal->current + 1];
	/*
	 * If a whole block is lost, so is the pointer to its successor. Blocks are allocated in
	 * order, so try those that follow it. Most of them are directory blocks, whose faults are
	 * not the journal's.
	 */
	for (uint32_t i = 1;
	     !err && at.block == NO_BLOCK && i <= MIN(NEIGHBOURS_SEARCHED, reader->block_limit - 1);
	     i++) {
		at.block = (journal->next.block + i) % reader->block_limit;
		at.page = 0;
		err = search_block(reader, &at, page_bytes(journal), end);
		if (err == -EIO)
			err = 0;
	}
	/* Forged pages can form a cycle, which Brent's algorithm detects. */
	for (uint32_t steps = 1, marker = NO_BLOCK;
	     !err && at.block != NO_BLOCK && at.block != marker; steps++) {
		if (is_power_of_two(steps))
			marker = at.block;
		err = search_block(reader, &at, SUCCESSOR_SEARCH_BYTES, end);
	}
	return err;
}

int journal_replay(struct journal *journal, const struct journal_position *checkpoint,
		   int (*apply)(void *context, uint64_t sequence, const struct commit *commit),
		   void *context, struct journal_end *end)
{
	const struct flash *flash = journal->flash;
	struct page_reader reader = {
		.journal = journal,
		.block_limit =
			superblock_blocks_within(&flash->superblock, flash->device->size_bytes),
		.data = io_alloc(READ_MAX_BYTES),
		.next_bytes = FLASH_TRANSFER_BYTES,
	};
	struct writer body = { 0 };
	int err = reader.data ? chain_push(journal, checkpoint->block) : -ENOMEM;

	*end = (struct journal_end){ 0 };
	journal->next = *checkpoint;
	for (bool first = true; !err; first = false) {
		struct journal before = *journal;
		struct commit commit;

		err = read_commit(journal, &reader, &body, &commit);
		if (!err && first != !!(commit.flags & COMMIT_CHECKPOINT))
			err = -ENODATA;
		if (err) {
			before.chain = journal->chain;
			*journal = before;
			end->damaged = first;
			break;
		}
		end->newest_version = commit.version;
		end->newest_sequence = journal->next.sequence;
		err = apply(context, journal->next.sequence++, &commit);
	}
	if (err == -ENODATA)
		err = search_past_end(journal, &reader, end);
	writer_free(&body);
	free(reader.data);
	return err;
}
