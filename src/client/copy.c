#include "client/copy.h"

#include <sys/stat.h>

#include "base/text.h"

static int fail_because(struct error *error, const char *path, int code, const char *reason)
{
	char name[sizeof error->text - 200];

	return FAIL(error, code, "%s: %s", escape_name(name, sizeof name, path), reason);
}

int media_fail(struct error *error, const char *path, int code)
{
	return fail_because(error, path, code, metafs_media_strerror(code));
}

static bool is_same_file(const char *one_path, const char *other_path)
{
	struct stat one, other;

	return !stat(one_path, &one) && !stat(other_path, &other) && one.st_dev == other.st_dev &&
	       one.st_ino == other.st_ino;
}

static int add_tracks(const struct copy_job *job, const struct metafs_media *in,
		      struct metafs_media_writer *out, struct error *error)
{
	for (size_t i = 0; i < metafs_media_track_count(in); i++) {
		int err = metafs_media_add_track_like(out, in, metafs_media_track_at(in, i)->id);

		if (err)
			return media_fail(error, job->in_path, err);
	}
	return 0;
}

static int add_metadata(const struct copy_job *job, const struct metafs_media *in,
			struct metafs_media_writer *out, struct error *error)
{
	int err = metafs_media_add_metadata_like(out, in, job->on_left_out, NULL);

	return err ? media_fail(error, job->in_path, err) : 0;
}

/* A sample that is refused is the input's fault. */
static bool is_refusal(int err)
{
	return err == -EDOM || err == -ETIME || err == -ENOTSUP;
}

static int copy_samples(const struct copy_job *job, struct metafs_media *in,
			struct metafs_media_writer *out, struct error *error)
{
	struct metafs_sample sample;
	int more;

	while ((more = metafs_media_read(in, &sample)) > 0) {
		int err = *job->cancelled ? -ECANCELED : metafs_media_write(out, &sample);

		if (err)
			return media_fail(error, is_refusal(err) ? job->in_path : job->out_path,
					  err);
	}
	return more ? media_fail(error, job->in_path, more) : 0;
}

static int write_copy(const struct copy_job *job, struct metafs_media *in, struct error *error)
{
	struct metafs_media_writer *out;
	int err = metafs_media_create(job->out_path, 0, &out);

	if (err)
		return media_fail(error, job->out_path, err);
	err = add_tracks(job, in, out, error);
	if (!err)
		err = add_metadata(job, in, out, error);
	if (!err)
		err = copy_samples(job, in, out, error);
	if (err) {
		metafs_media_abandon(out);
		return err;
	}
	err = metafs_media_finish(out);
	return err ? media_fail(error, job->out_path, err) : 0;
}

int copy_media(const struct copy_job *job, struct error *error)
{
	struct metafs_media *in;
	int err;

	if (is_same_file(job->in_path, job->out_path))
		return fail_because(error, job->out_path, -EINVAL,
				    "is the same file as the input; give the copy another name");
	err = metafs_media_open_unedited(job->in_path, 0, &in);
	if (err)
		return media_fail(error, job->in_path, err);
	err = write_copy(job, in, error);
	metafs_media_close(in);
	return err;
}
