/*
 * Transactions on the store. One runs as a series of attempts, each under the lock from start to
 * end. A read that needs the stick ends the attempt with TXN_MISS; the chunk is loaded without the
 * lock, and the next attempt starts over. So:
 *
 * T1. An attempt sees one state, with its own changes on top, and never waits.
 * T2. An attempt must be repeatable: what it changes outside the store must be harmless if it is
 *     abandoned. Do the rest after TRANSACT, when the lock has not been let go in between.
 * T3. The changes of the attempt that returns 0 are applied together, and that cannot fail.
 * T4. Values that an attempt has read stay valid until it ends.
 * T5. By T2, another attempt may follow one that has returned 0: see `before_apply`.
 */
#ifndef METAFS_STORE_TXN_H
#define METAFS_STORE_TXN_H

#include "store/changes.h"
#include "store/store.h"

#define TXN_MISS (-ERESTART)

struct txn {
	struct store *store;
	uint64_t totals[STORE_TOTALS]; /* to read and to change; only those that are stored */
	bool is_retroactive; /* set by an attempt whose changes are to show in snapshots too */

	struct changes staged;
	struct change_list superseded;
	bool out_of_memory;
	unsigned passed_count;
	struct dirblock *missed_block; /* NULL if the attempt has only paused */
	struct key missed_key;
	SLIST_HEAD(, txn_pin)
	pins; /* keeps loaded chunks cached for the retries */
};

/* How the store's user takes part in all transactions. Both may give TXN_MISS. */
struct txn_hooks {
	/* It stands in for txn_next where all of the keys have one major, and that has this bit. */
	uint64_t derived_bit;
	int (*next_derived)(void *context, struct txn *txn, struct key_range *keys,
			    struct record *record);
	/* Goes on with an attempt that has succeeded, and has changes. */
	int (*before_apply)(void *context, struct txn *txn);
	void *context;
};

void txn_set_hooks(struct store *store, struct txn_hooks hooks);

void txn_begin(struct txn *txn, struct store *store);
/* Takes an attempt's result. True if another is due; otherwise `*err` is final. May wait. */
bool txn_retry(struct txn *txn, int *err);

/* Evaluates `attempt`, which may use `txn`, as often as it takes. May wait. */
#define TRANSACT(store, attempt)                                                \
	__extension__({                                                         \
		struct txn txn[1];                                              \
		int txn_attempt, txn_result;                                    \
		txn_begin(txn, store);                                          \
		do                                                              \
			txn_result = txn_attempt = (attempt);                   \
		while (txn_retry(txn, &txn_result));                            \
		assert(txn_result || !txn_attempt); /* failure stays failure */ \
		txn_result;                                                     \
	})

/* Both give -ENOENT for none. */
int txn_get(struct txn *txn, struct key key, struct record *record);
/*
 * The first record within `*keys`, which is narrowed to what lies after it, so that calls iterate.
 * On a miss it is narrowed to what has not been searched.
 */
int txn_next(struct txn *txn, struct key_range *keys, struct record *record);

/*
 * For one who passes over records without end, and keeps that progress. Now and then it gives
 * TXN_MISS, so that others get the lock, and the cache its chunks back.
 */
int txn_pass(struct txn *txn);

/* For the hooks. As txn_next, but nothing is derived. */
int txn_next_stored(struct txn *txn, struct key_range *keys, struct record *record);
/* As txn_next, among this attempt's changes alone, deletions too. */
bool txn_next_change(struct txn *txn, struct key_range *keys, struct record *change);
/*
 * The start of `keys`, up to the first that has a change. Searching that passes no other deletion.
 */
struct key_range txn_first_stretch(const struct txn *txn, struct key_range keys);
/* As txn_get, without this attempt's changes. */
int txn_get_unchanged(struct txn *txn, struct key key, struct record *record);
/* Makes a record that is stored nowhere, and is valid by T4. */
int txn_derive(struct txn *txn, struct key key, const struct writer *value, struct record *record);

/* Values are at most VALUE_PORTABLE_BYTES, and are copied. */
void txn_put(struct txn *txn, struct key key, const struct writer *value);
/* As txn_put, for a key that surely has no record: deleting it again before a merge is free. */
void txn_insert(struct txn *txn, struct key key, const struct writer *value);
void txn_delete(struct txn *txn, struct key key);

static inline size_t txn_change_count(const struct txn *txn)
{
	return txn->staged.count;
}

/* Reads any number of records, each at some moment of the scan, in constant memory. */
struct scan {
	struct store *store;
	struct key_range keys;
	struct record record;
	struct writer value;
};

static inline struct scan scan_over(struct store *store, struct key_range keys)
{
	return (struct scan){ .store = store, .keys = keys };
}

/* Sets `record`, until the next call; -ENOENT at the end. May wait. */
int scan_next(struct scan *scan);
void scan_end(struct scan *scan);

#endif
