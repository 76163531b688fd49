/*
 * relay.c - put distance between one client and its server.
 *
 * "relay URL MS" prints a URL of the same kind that leads to URL, accepts one connection, and
 * holds what the client sends for MS milliseconds, so each round trip grows by that much.  Delays
 * overlap, as on a wire.  It ends with the connection, or when its standard input closes.
 */
#include "bench/c/measure.h"
#include "proto/url.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/un.h>
#include <unistd.h>

#define CHUNK_BYTES 65536
#define CHUNKS_MAX 64

/* Waking from a sleep is late by about this much, so the end of a delay is spent polling. */
#define POLLING_NS 100000

typedef struct chunk {
    uint64_t due_ns;
    size_t size;
    size_t sent;
    char data[CHUNK_BYTES];
} chunk;

/* One direction. */
typedef struct lane {
    int from;
    int to;
    uint64_t delay_ns;
    size_t head; /* Both count up for ever. */
    size_t tail;
    bool at_end;
    chunk chunks[CHUNKS_MAX];
} lane;

/* Print the URL, and return the one connection to it, or -1 if the parent went away. */
static int
await_client(int listener, const char *url)
{
    bench_must(listen(listener, 1), "listen");
    printf("%s\n", url);
    bench_must(fflush(stdout), "write");
    struct pollfd watched[] = {{.fd = listener, .events = POLLIN},
                               {.fd = STDIN_FILENO, .events = POLLIN}};
    bench_must(poll(watched, COUNT(watched), -1), "poll");
    int client = watched[0].revents ? bench_must(accept(listener, NULL, NULL), "accept") : -1;
    close(listener);
    return client;
}

/* The new socket is in a private directory, since it carries its owner's rights. */
static void
join_unix(const char *path, int *client_out, int *server_out)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path)
        bench_die("the path \"%s\" is too long for a socket", path);
    memcpy(address.sun_path, path, strlen(path));
    *server_out = bench_must(socket(AF_UNIX, SOCK_STREAM, 0), "make a socket");
    bench_must(connect(*server_out, (struct sockaddr *)&address, sizeof address), "connect");

    char dir[] = "/tmp/tp-relay.XXXXXX";
    char url[sizeof "unix:" + sizeof address.sun_path];
    bench_must(mkdtemp(dir) ? 0 : -1, "make a directory");
    snprintf(address.sun_path, sizeof address.sun_path, "%s/tp.sock", dir);
    snprintf(url, sizeof url, "unix:%s", address.sun_path);
    int listener = bench_must(socket(AF_UNIX, SOCK_STREAM, 0), "make a socket");
    bench_must(bind(listener, (struct sockaddr *)&address, sizeof address), "bind");
    *client_out = await_client(listener, url);
    unlink(address.sun_path);
    rmdir(dir);
}

static int
dial(const char *host, const char *port)
{
    struct addrinfo *found;
    int error = getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (error)
        bench_die("could not find \"%s\": %s", host, gai_strerror(error));
    int fd = -1;
    for (struct addrinfo *each = found; each && fd < 0; each = each->ai_next) {
        fd = bench_must(socket(each->ai_family, SOCK_STREAM, 0), "make a socket");
        if (connect(fd, each->ai_addr, each->ai_addrlen) != 0) {
            close(fd);
            fd = -1;
        }
    }
    freeaddrinfo(found);
    return bench_must(fd, "connect");
}

static void
join_tcp(const char *scheme, const char *host, unsigned port, int *client_out, int *server_out)
{
    char text[64];
    snprintf(text, sizeof text, "%u", port);
    *server_out = dial(host, text);

    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int listener = bench_must(socket(AF_INET, SOCK_STREAM, 0), "make a socket");
    bench_must(bind(listener, (struct sockaddr *)&address, size), "bind");
    bench_must(getsockname(listener, (struct sockaddr *)&address, &size), "learn the port");

    /* A certificate may name either. */
    const char *name = strcmp(host, "localhost") == 0 ? "localhost" : "127.0.0.1";
    snprintf(text, sizeof text, "%s://%s:%u", scheme, name, ntohs(address.sin_port));
    *client_out = await_client(listener, text);
    for (int i = 0; i < 2 && *client_out >= 0; i++)
        bench_must(setsockopt(i ? *client_out : *server_out, IPPROTO_TCP, TCP_NODELAY, &(int){1},
                              sizeof(int)),
                   "set TCP_NODELAY");
}

static void
lane_receive(lane *self)
{
    chunk *next = &self->chunks[self->tail % CHUNKS_MAX];
    ssize_t size = recv(self->from, next->data, sizeof next->data, 0);
    self->at_end = size <= 0;
    if (self->at_end)
        return;
    next->due_ns = bench_now_ns() + self->delay_ns;
    next->size = size;
    next->sent = 0;
    self->tail++;
}

/* Send what is due, and lower *wait_ns to when more will be.  False once the lane is finished. */
static bool
lane_send(lane *self, struct pollfd *writable, uint64_t *wait_ns)
{
    while (self->head < self->tail) {
        chunk *next = &self->chunks[self->head % CHUNKS_MAX];
        uint64_t now_ns = bench_now_ns();
        if (next->due_ns > now_ns) {
            *wait_ns = next->due_ns - now_ns > POLLING_NS ? next->due_ns - now_ns - POLLING_NS : 0;
            return true;
        }
        ssize_t size = send(self->to, next->data + next->sent, next->size - next->sent,
                            MSG_DONTWAIT | MSG_NOSIGNAL);
        if (size < 0) {
            writable->fd = self->to;
            return errno == EAGAIN;
        }
        next->sent += size;
        self->head += next->sent == next->size;
    }
    return !self->at_end;
}

static void
relay(lane lanes[2])
{
    for (;;) {
        struct pollfd watched[] = {
            {.fd = -1, .events = POLLIN},           {.fd = -1, .events = POLLIN},
            {.fd = -1, .events = POLLOUT},          {.fd = -1, .events = POLLOUT},
            {.fd = STDIN_FILENO, .events = POLLIN},
        };
        uint64_t wait_ns = 1000000000;
        for (int i = 0; i < 2; i++) {
            if (!lane_send(&lanes[i], &watched[2 + i], &wait_ns))
                return;
            if (!lanes[i].at_end && lanes[i].tail - lanes[i].head < CHUNKS_MAX)
                watched[i].fd = lanes[i].from;
        }
        struct timespec wait = {.tv_sec = wait_ns / 1000000000, .tv_nsec = wait_ns % 1000000000};
        bench_must(ppoll(watched, COUNT(watched), &wait, NULL), "poll");
        if (watched[4].revents)
            return;
        for (int i = 0; i < 2; i++)
            if (watched[i].revents)
                lane_receive(&lanes[i]);
    }
}

int
main(int argc, char **argv)
{
    static lane lanes[2];
    if (argc != 3)
        bench_die("expected URL MS");
    lanes[0].delay_ns = (uint64_t)(bench_number("the delay", argv[2], 0, 10000) * 1e6);
    bench_must(prctl(PR_SET_TIMERSLACK, 1UL), "sharpen the timer");

    int client;
    int server;
    tp_url url;
    const char *fault = tp_url_parse(argv[1], &url);
    if (fault || url.scheme == TP_URL_FILE)
        bench_die("bad URL: %s", fault ? fault : "it must name a server");
    if (url.scheme == TP_URL_UNIX)
        join_unix(url.path, &client, &server);
    else
        join_tcp(url.scheme == TP_URL_TLS ? "tps" : "tp", url.host, url.port, &client, &server);
    lanes[0].from = lanes[1].to = client;
    lanes[1].from = lanes[0].to = server;
    if (client >= 0)
        relay(lanes);
    return 0;
}
