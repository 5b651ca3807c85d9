// SPDX-License-Identifier: GPL-2.0-only
/*
 * The guest's process 1, once it has booted: runs the command and relays its streams to the host.
 *
 *   guest-relay CONTROL_PORT INPUT_PORT STREAMS ROWS COLUMNS COMMAND...
 *
 * STREAMS lists the descriptors that are to be a terminal, such as "12", or is "=" if stdout and
 * stderr are to be one pipe, which keeps their order. Output and the exit code go to the control
 * port as frames (streams.py reads them), so the code arrives last. Each byte from that port is a
 * Ctrl-C. Input has a port of its own: unread, it holds nothing up.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum kind { STARTED, STDOUT, STDERR, EXITED };

static struct {
	uint16_t kind, length;
	char data[32764];	/* the port takes 32 KiB a write */
} frame;

static int control, terminal = -1;

static int must(int result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

static bool write_all(int fd, const void *data, size_t length)
{
	while (length) {
		ssize_t written = write(fd, data, length);

		if (written < 0)
			return false;
		data += written;
		length -= written;
	}
	return true;
}

static void send_frame(enum kind kind, size_t length)
{
	frame.kind = kind;
	frame.length = length;
	if (!write_all(control, &frame, sizeof(frame) - sizeof(frame.data) + length))
		err(1, "control port");
}

/* Returns false at the end of the stream. */
static bool forward(int fd, enum kind kind)
{
	ssize_t length = read(fd, frame.data, sizeof(frame.data));

	if (length > 0)
		send_frame(kind, length);
	return length > 0;
}

/* Sets `terminal` to the master, and returns the slave. */
static int open_terminal(int rows, int columns)
{
	struct winsize size = { .ws_row = rows, .ws_col = columns };
	struct termios modes;
	int slave;

	must(openpty(&terminal, &slave, nullptr, nullptr, &size), "openpty");
	/* The host's terminal already echoes, and turns newlines. */
	tcgetattr(slave, &modes);
	modes.c_lflag &= ~ECHO;
	modes.c_oflag &= ~OPOST;
	tcsetattr(slave, TCSANOW, &modes);
	return slave;
}

static void pump_input(const char *port, int to)
{
	int from = must(open(port, O_RDONLY), port);
	ssize_t length;

	while ((length = read(from, frame.data, sizeof(frame.data))) > 0)
		if (!write_all(to, frame.data, length))
			break;
	if (to == terminal)
		write_all(to, "\4", 1);
	_exit(0);
}

static void run_command(char **command, const int streams[3], int slave)
{
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, nullptr);
	setsid();
	if (slave >= 0)
		ioctl(slave, TIOCSCTTY, 0);
	for (int fd = 0; fd < 3; fd++)
		dup2(streams[fd], fd);
	closefrom(3);
	execvp(command[0], command);
	program_invocation_short_name = "latprobe";
	err(errno == ENOENT ? 127 : 126, "cannot run %s in the guest", command[0]);
}

/* Relays until the command ends, and returns its exit code as a shell would give it. */
static int relay(pid_t command, int deaths, const int outputs[3])
{
	struct pollfd watched[] = {
		{ control, POLLIN, 0 },
		[STDOUT] = { outputs[STDOUT], POLLIN, 0 },
		[STDERR] = { outputs[STDERR], POLLIN, 0 },
		{ deaths, POLLIN, 0 },
	};

	for (;;) {
		int status;
		pid_t dead;

		must(poll(watched, 4, -1), "poll");
		if (watched[0].revents && read(control, frame.data, 1) == 1)
			killpg(terminal >= 0 ? tcgetpgrp(terminal) : command, SIGINT);
		for (int kind = STDOUT; kind <= STDERR; kind++)
			if (watched[kind].revents && !forward(watched[kind].fd, kind))
				watched[kind].fd = -1;
		if (!watched[3].revents)
			continue;
		must(read(deaths, frame.data, sizeof(frame.data)), "signalfd");
		while ((dead = waitpid(-1, &status, WNOHANG)) > 0)
			if (dead == command)
				return WIFEXITED(status) ? WEXITSTATUS(status) :
							   128 + WTERMSIG(status);
	}
}

int main(int argc, char **argv)
{
	int ours[3], theirs[3], slave = -1, deaths, code;
	sigset_t child_signal;
	pid_t command;

	/* Anywhere else, the kill() below would end all of the user's processes. */
	if (argc < 7 || getpid() != 1)
		errx(2, "only the guest's start-up runs this");
	control = must(open(argv[1], O_RDWR), argv[1]);
	if (strpbrk(argv[3], "12"))
		slave = open_terminal(atoi(argv[4]), atoi(argv[5]));
	for (int fd = 0; fd < 3; fd++) {
		int ends[2] = { terminal, terminal };

		if (strchr(argv[3], '0' + fd)) {
			theirs[fd] = slave;
		} else if (fd == STDERR && argv[3][0] == '=') {
			theirs[fd] = must(dup(theirs[STDOUT]), "dup");
		} else {
			must(pipe(ends), "pipe");
			theirs[fd] = ends[fd != 0];
		}
		ours[fd] = ends[fd == 0];
	}
	if (ours[STDOUT] == ours[STDERR])
		ours[STDERR] = -1;

	sigemptyset(&child_signal);
	sigaddset(&child_signal, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child_signal, nullptr);
	deaths = must(signalfd(-1, &child_signal, 0), "signalfd");

	send_frame(STARTED, 0);
	command = must(fork(), "fork");
	if (!command)
		run_command(argv + 6, theirs, slave);
	for (int fd = 0; fd < 3; fd++)
		if (theirs[fd] != slave)
			close(theirs[fd]);
	close(slave);
	if (!must(fork(), "fork"))
		pump_input(argv[2], ours[0]);
	if (ours[0] != terminal)
		close(ours[0]);

	code = relay(command, deaths, ours);
	/* What the command left running would keep its streams open. */
	kill(-1, SIGKILL);
	for (int kind = STDOUT; kind <= STDERR; kind++)
		while (forward(ours[kind], kind))
			;
	sync();
	frame.data[0] = code;
	send_frame(EXITED, 1);
	for (;;)
		pause();
}
