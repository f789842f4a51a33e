#include "k210_receiver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SEAL_CHARS 7
#define HEARTBEAT_WORDS 8
#define EVENT_WORDS 7

/* Write a space and the low 24 bits of the text's CRC-32. */
static void seal(const char *text, size_t length, char digits[SEAL_CHARS + 1]) {
    uint32_t crc = 0xFFFFFFFFUL;
    for (size_t at = 0; at < length; at++) {
        crc ^= (uint8_t)text[at];
        for (int bit = 0; bit < 8; bit++) crc = crc & 1 ? crc >> 1 ^ 0xEDB88320UL : crc >> 1;
    }
    snprintf(digits, SEAL_CHARS + 1, " %06lx", (unsigned long)(~crc & 0xFFFFFFUL));
}

/* The first newline ends whatever damage has left of an earlier line. */
static void say(const k210_receiver *receiver, const char *text) {
    char digits[SEAL_CHARS + 1], line[K210_ID_BYTES + 32];
    seal(text, strlen(text), digits);
    snprintf(line, sizeof line, "\n%s%s\n", text, digits);
    receiver->send(line);
}

static void acknowledge(const k210_receiver *receiver) {
    char text[K210_ID_BYTES + 16];
    snprintf(text, sizeof text, "ACK %s %lu", receiver->run, (unsigned long)receiver->taken);
    say(receiver, text);
}

static void send_commands(const k210_receiver *receiver) {
    if (receiver->wanted_pause) say(receiver, receiver->wanted_pause == 'P' ? "PAUSE" : "RESUME");
    if (receiver->wanted_direction) say(receiver, receiver->wanted_direction == 'O' ? "OUT" : "IN");
}

static uint32_t number_in(const char *word) { return (uint32_t)strtoul(word, NULL, 10); }

static void add_item(k210_items *items, uint16_t class_id) {
    if (items->count < K210_MAX_HELD) items->class_ids[items->count++] = class_id;
}

static bool remove_item(k210_items *items, uint16_t class_id) {
    for (uint8_t at = 0; at < items->count; at++) {
        if (items->class_ids[at] == class_id) {
            items->class_ids[at] = items->class_ids[--items->count];
            return true;
        }
    }
    return false;
}

/* The board has restarted with nothing saved, and will count again whatever is still in view. */
static void enter_run(k210_receiver *receiver, const char *run) {
    if (receiver->settled) receiver->carried.count = 0;
    for (uint8_t at = 0; at < receiver->held.count; at++) add_item(&receiver->carried, receiver->held.class_ids[at]);
    receiver->held.count = 0;
    receiver->settled = false;
    snprintf(receiver->run, sizeof receiver->run, "%s", run);
}

/* H board run first last lost mode held */
static void take_heartbeat(k210_receiver *receiver, char **words) {
    uint32_t first = number_in(words[3]);
    const char *mode = words[6];
    if (strlen(mode) < 3) return;
    if (strcmp(words[2], receiver->run) != 0) {
        enter_run(receiver, words[2]);
        receiver->taken = first - 1 - number_in(words[5]);
    }
    snprintf(receiver->board, sizeof receiver->board, "%s", words[1]);
    receiver->paused = mode[0] == 'P';
    receiver->taking_out = mode[1] == 'O';
    /* While events wait, the items in view include some that have not been counted here. */
    if (receiver->taken >= number_in(words[4])) {
        receiver->settled = mode[2] == 'S';
        receiver->held.count = 0;
        for (char *at = words[7]; *at >= '0' && *at <= '9'; at += *at == ',') {
            add_item(&receiver->held, (uint16_t)strtoul(at, &at, 10));
        }
    }
    if (receiver->wanted_pause == mode[0]) receiver->wanted_pause = 0;
    if (receiver->wanted_direction == mode[1]) receiver->wanted_direction = 0;
    acknowledge(receiver);
    send_commands(receiver);
}

/* E run number mode class percent label */
static void take_event(k210_receiver *receiver, char **words) {
    k210_event event;
    event.number = number_in(words[2]);
    event.out = words[3][0] == 'O';
    event.class_id = (uint16_t)number_in(words[4]);
    event.percent = (uint8_t)number_in(words[5]);
    event.label = words[6];
    if (strcmp(words[1], receiver->run) != 0) {
        say(receiver, "STATUS");
        return;
    }
    if (event.number > receiver->taken) {
        bool counted_before = strchr(words[3], 'S') && remove_item(&receiver->carried, event.class_id);
        if (!counted_before && !receiver->on_event(&event)) return;
        receiver->lost += event.number - receiver->taken - 1;
        receiver->taken = event.number;
        add_item(&receiver->held, event.class_id);
    }
    acknowledge(receiver);
}

static void take_line(k210_receiver *receiver, char *line, size_t length, uint32_t now_ms) {
    char digits[SEAL_CHARS + 1], *words[HEARTBEAT_WORDS];
    int count = 0;
    if (length <= SEAL_CHARS) return;
    length -= SEAL_CHARS;
    seal(line, length, digits);
    if (memcmp(line + length, digits, SEAL_CHARS) != 0) return;
    line[length] = 0;
    receiver->heard_ms = now_ms;
    /* A later firmware may add words at the end. */
    while (line && count < HEARTBEAT_WORDS) {
        words[count++] = line;
        line = strchr(line, ' ');
        if (line) *line++ = 0;
    }
    if (count >= HEARTBEAT_WORDS && strcmp(words[0], "H") == 0) take_heartbeat(receiver, words);
    if (count >= EVENT_WORDS && strcmp(words[0], "E") == 0) take_event(receiver, words);
}

void k210_begin(k210_receiver *receiver, k210_sender send, k210_handler on_event) {
    memset(receiver, 0, sizeof *receiver);
    receiver->send = send;
    receiver->on_event = on_event;
}

void k210_feed(k210_receiver *receiver, uint8_t byte, uint32_t now_ms) {
    if (byte == '\n') {
        size_t length = receiver->length;
        receiver->length = 0;
        take_line(receiver, receiver->line, length, now_ms);
    } else if (receiver->length < K210_LINE_BYTES) {
        receiver->line[receiver->length++] = (char)byte;
    }
}

bool k210_alive(const k210_receiver *receiver, uint32_t now_ms) {
    return receiver->run[0] && now_ms - receiver->heard_ms < K210_SILENT_MS;
}

void k210_set_paused(k210_receiver *receiver, bool paused) {
    receiver->wanted_pause = paused ? 'P' : 'R';
    send_commands(receiver);
}

void k210_set_taking_out(k210_receiver *receiver, bool taking_out) {
    receiver->wanted_direction = taking_out ? 'O' : 'I';
    send_commands(receiver);
}
