/*
 * The threads that serve requests. One at a time is the listener: it takes a request and serves it
 * itself, which for most takes less time than waking another thread would. Only when it has to wait
 * does it pass the role on, to a parked thread or a new one. So waiting never uses up the workers.
 */
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <threads.h>
#include <unistd.h>

#include "fuse/internal.h"

#define PARKED_MAX 16
#define STACK_BYTES (2 * MiB)
#define STARVED_MICROSECONDS 50000

/*
 * A program that works through many files sends its next request within microseconds, sooner than a
 * sleeping core wakes. So the listener spins for a moment, as long as that has caught requests.
 */
#define SPIN_TIME (60 * MICROSECOND)

static struct {
	pthread_mutex_t lock;
	pthread_cond_t vacancy, all_gone;
	const struct mount *mount;
	int ended_fd;
	unsigned count, parked;
	unsigned starved; /* without memory for a request, and about to try again */
	bool has_listener, has_warned;
	int failure;
	atomic_bool stopping;
	bool spinning_pays; /* the listener's */
	bool has_cores_to_spare;
} pool = { .lock = PTHREAD_MUTEX_INITIALIZER,
	   .vacancy = PTHREAD_COND_INITIALIZER,
	   .all_gone = PTHREAD_COND_INITIALIZER };

static thread_local bool is_listener;

static int receive(struct fuse_buf *buffer)
{
	struct pollfd fds[] = { { fuse_session_fd(pool.mount->session), POLLIN, 0 },
				{ pool.ended_fd, POLLIN, 0 } };
	int got = fuse_session_receive_buf(pool.mount->session, buffer);
	nanos start = got > 0 ? 0 : monotonic_now();

	while ((got == -EAGAIN || got == -EINTR) && !pool.stopping) {
		if (pool.spinning_pays && monotonic_now() - start < SPIN_TIME)
			sched_yield();
		else
			poll(fds, COUNT_OF(fds), -1);
		got = fuse_session_receive_buf(pool.mount->session, buffer);
	}
	if (start)
		pool.spinning_pays =
			pool.has_cores_to_spare && monotonic_now() - start < 2 * SPIN_TIME;
	return got;
}

static void end_session(int err)
{
	pthread_mutex_lock(&pool.lock);
	if (!pool.stopping)
		pool.failure = err;
	pool.stopping = true;
	pthread_cond_broadcast(&pool.vacancy);
	pthread_mutex_unlock(&pool.lock);
	eventfd_write(pool.ended_fd, 1);
}

/* Returns false if this thread is not needed any more. */
static bool become_listener(void)
{
	pthread_mutex_lock(&pool.lock);
	if (!pool.has_listener || pool.parked < PARKED_MAX) {
		pool.parked++;
		while (pool.has_listener && !pool.stopping)
			pthread_cond_wait(&pool.vacancy, &pool.lock);
		pool.parked--;
		is_listener = pool.has_listener = !pool.stopping;
	}
	pthread_mutex_unlock(&pool.lock);
	return is_listener;
}

/* The requests stay queued in the kernel, for any thread that has a buffer already. */
static void await_memory(void)
{
	pthread_mutex_lock(&pool.lock);
	bool is_news = !pool.has_warned;

	pool.has_warned = true;
	pool.starved++;
	is_listener = pool.has_listener = false;
	pthread_cond_signal(&pool.vacancy);
	pthread_mutex_unlock(&pool.lock);
	if (is_news)
		log_line(
			LOG_WARNING,
			"memory is short, so requests may have to wait; lower cache= and buffers=, or raise the limit");
	usleep(STARVED_MICROSECONDS);
	pthread_mutex_lock(&pool.lock);
	pool.starved--;
	pthread_mutex_unlock(&pool.lock);
}

static void *work(void *unused)
{
	struct fuse_buf buffer = { 0 };

	while (!pool.stopping && (is_listener || become_listener())) {
		int got = receive(&buffer);

		if (got == -ENOMEM)
			await_memory();
		else if (got <= 0)
			end_session(got);
		else if (!statx_serve(pool.mount, &buffer))
			fuse_session_process_buf(pool.mount->session, &buffer);
	}
	free(buffer.mem);
	pthread_mutex_lock(&pool.lock);
	if (!--pool.count)
		pthread_cond_signal(&pool.all_gone);
	pthread_mutex_unlock(&pool.lock);
	return unused;
}

/* With the pool's lock. */
static int spawn(void)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);

	int err = pool.count < WORKERS_MAX ? -pthread_create(&thread, &attributes, work, NULL) :
					     -EAGAIN;

	pthread_attr_destroy(&attributes);
	pool.count += !err;
	return err;
}

/* If no thread can be had, the role stays vacant until one has finished its request. */
void workers_before_wait(void)
{
	if (!is_listener)
		return;
	pthread_mutex_lock(&pool.lock);
	is_listener = pool.has_listener = false;
	if (pool.parked)
		pthread_cond_signal(&pool.vacancy);
	else if (!pool.stopping && !pool.starved)
		spawn();
	pthread_mutex_unlock(&pool.lock);
}

int workers_start(const struct mount *mount, int ended_fd)
{
	int fd = fuse_session_fd(mount->session);
	cpu_set_t cores;

	pool.mount = mount;
	pool.ended_fd = ended_fd;
	pool.has_cores_to_spare =
		!sched_getaffinity(0, sizeof cores, &cores) && CPU_COUNT(&cores) > 1;
	if (fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK))
		return -errno;
	pthread_mutex_lock(&pool.lock);

	int err = spawn();

	pthread_mutex_unlock(&pool.lock);
	return err;
}

int workers_stop(void)
{
	end_session(0);
	pthread_mutex_lock(&pool.lock);
	while (pool.count)
		pthread_cond_wait(&pool.all_gone, &pool.lock);
	pthread_mutex_unlock(&pool.lock);
	return pool.failure;
}
