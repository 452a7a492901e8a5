/* Ctrl-C during a long command: the signals are blocked, and polled between steps. */
#include <signal.h>

#include "metafsctl.h"

void stop_defer(void)
{
	sigset_t endings;

	sigemptyset(&endings);
	sigaddset(&endings, SIGINT);
	sigaddset(&endings, SIGTERM);
	sigprocmask(SIG_BLOCK, &endings, NULL);
}

bool stop_is_requested(void)
{
	sigset_t pending;

	sigpending(&pending);
	return sigismember(&pending, SIGINT) || sigismember(&pending, SIGTERM);
}
