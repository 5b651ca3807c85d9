// SPDX-License-Identifier: GPL-2.0-only
/*
 * keeper DESCRIPTOR CPU PROGRAM [ARGUMENT...]
 *
 * Runs a program, on CPU unless that is -1, until it ends or the pipe DESCRIPTOR does. Then it
 * kills all that the program started, and exits with the program's status.
 *
 * It is a subreaper, so a descendant whose parent has gone becomes its child, whatever session
 * that has moved to. A cgroup or a PID namespace would change what the program runs under.
 */
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/clock.h"

#define GRACE_NS (NS_PER_S / 2)
#define CANNOT_RUN 126

static pid_t program; /* 0 once it has ended */
static int exit_status = 128 + SIGKILL;

static void become(char **argv, int cpu, const sigset_t *mask, pid_t keeper)
{
	cpu_set_t cpus;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != keeper)
		_exit(CANNOT_RUN);
	setsid();
	CPU_ZERO(&cpus);
	if (cpu >= 0) {
		CPU_SET(cpu, &cpus);
		if (sched_setaffinity(0, sizeof(cpus), &cpus))
			err(CANNOT_RUN, "cannot run on CPU %d", cpu);
	}
	sigprocmask(SIG_SETMASK, mask, nullptr);
	execv(argv[0], argv);
	err(CANNOT_RUN, "cannot run %s", argv[0]);
}

/* Whether any child is left. */
static bool reap(void)
{
	int status;
	pid_t pid;

	while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
		if (pid != program)
			continue;
		exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
		program = 0;
	}
	return pid == 0;
}

/* Waits for a child to end. False if the time or the pipe did, or another signal came. */
static bool await_child(int signals, int pipe, int timeout_ms)
{
	struct pollfd watched[] = { { signals, POLLIN, 0 }, { pipe, POLLIN, 0 } };
	struct signalfd_siginfo signal;

	return poll(watched, 2, timeout_ms) > 0 && !watched[1].revents &&
	       read(signals, &signal, sizeof(signal)) > 0 && signal.ssi_signo == SIGCHLD;
}

static pid_t parent_of(int process)
{
	int file = openat(process, "stat", O_RDONLY);
	char line[256] = "", *name_end;

	if (file < 0)
		return 0;
	name_end = read(file, line, sizeof(line) - 1) > 0 ? strrchr(line, ')') : nullptr;
	close(file);
	return name_end ? atoi(name_end + strlen(") S ")) : 0;
}

/* Whether there was one that it may kill. By descriptor: /proc may number processes otherwise. */
static bool kill_children(void)
{
	DIR *proc = opendir("/proc");
	struct dirent *entry;
	bool killed = false;
	char self[16] = "";

	if (!proc || readlink("/proc/self", self, sizeof(self) - 1) < 0)
		err(exit_status, "cannot find the command's children in /proc");
	while ((entry = readdir(proc))) {
		int process = atoi(entry->d_name) ? openat(dirfd(proc), entry->d_name, O_RDONLY) : -1;

		if (process < 0)
			continue;
		if (parent_of(process) == atoi(self))
			killed |= !syscall(SYS_pidfd_send_signal, process, SIGKILL, nullptr, 0);
		close(process);
	}
	closedir(proc);
	return killed;
}

int main(int argc, char **argv)
{
	pid_t keeper = getpid();
	sigset_t taken, inherited;
	int pipe, signals;
	int64_t deadline;

	if (argc < 4)
		errx(CANNOT_RUN, "usage: keeper DESCRIPTOR CPU PROGRAM [ARGUMENT...]");
	pipe = atoi(argv[1]);
	sigemptyset(&taken);
	sigaddset(&taken, SIGCHLD);
	sigaddset(&taken, SIGHUP);
	sigaddset(&taken, SIGINT);
	sigaddset(&taken, SIGTERM);
	sigprocmask(SIG_BLOCK, &taken, &inherited);
	signal(SIGCHLD, SIG_DFL); /* if it were ignored, the kernel would discard the status */
	signals = signalfd(-1, &taken, SFD_CLOEXEC);
	if (signals < 0 || fcntl(pipe, F_SETFD, FD_CLOEXEC) || prctl(PR_SET_CHILD_SUBREAPER, 1) ||
	    (program = fork()) < 0)
		err(CANNOT_RUN, "cannot start %s", argv[3]);
	if (!program)
		become(argv + 3, atoi(argv[2]), &inherited, keeper);

	while (program && await_child(signals, pipe, -1))
		reap();
	if (program && kill(-program, SIGTERM))
		kill(program, SIGTERM); /* it has no session yet */
	deadline = now_ns() + GRACE_NS;
	for (int64_t left = GRACE_NS; program && left > 0; left = deadline - now_ns()) {
		await_child(signals, -1, left / 1000000 + 1);
		reap();
	}
	/* Each round's orphans are the next one's children. */
	while (reap() && kill_children())
		await_child(signals, -1, 100);
	return exit_status;
}
