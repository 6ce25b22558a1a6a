/*
 * A frame is a command, a sequence number, a payload and the CRC-32 of those, stuffed as in SLIP (RFC 1055) and with
 * END on both sides. Numbers travel least significant byte first, whatever the order of the board.
 */
#include "estigen_hil.h"

#include <stdbool.h>
#include <stddef.h>

#define VERSION 1U

#define END 0xC0U
#define ESCAPE 0xDBU
#define ESCAPED_END 0xDCU
#define ESCAPED_ESCAPE 0xDDU

#define HELLO 0x01U
#define RESET 0x02U
#define SET_STATE 0x03U
#define GET_STATE 0x04U
#define STEP 0x05U
#define ANSWER 0x80U  /* Added to the command that is answered */
#define DAMAGED 0xFEU /* The answer to a frame with a wrong checksum */
#define REFUSED 0xFFU /* The answer to an unknown command, or a payload of the wrong length */

#define HEAD_SIZE 2U
#define CRC_SIZE 4U
#define CRC_START 0xFFFFFFFFU
#define CRC_RESIDUE 0xDEBB20E3U /* What the register holds after a message and its own CRC */

typedef struct {
    uint8_t command;
    uint8_t sequence;
    uint32_t size; /* Of the whole frame */
    uint32_t crc;
    bool well_stuffed;
} request;

typedef struct {
    const estigen_hil_port *port;
    uint32_t crc;
} answer;

static uint32_t crc_after(uint32_t so_far, uint8_t byte)
{
    uint32_t crc = so_far ^ byte;
    for (uint32_t i = 0U; i < 8U; i++) {
        crc = (crc >> 1U) ^ (((crc & 1U) != 0U) ? 0xEDB88320U : 0U);
    }
    return crc;
}

/* Where the row holds its byte that travels at this position. */
static uint32_t place_of(const estigen_hil_design *design, uint32_t position)
{
    const uint16_t probe = 1U;
    const bool little_endian = *(const uint8_t *)&probe == 1U;
    return little_endian ? position : (position ^ (design->number_size - 1U));
}

static void take(request *frame, const estigen_hil_design *design, uint8_t byte)
{
    const uint32_t numbers = (frame->command == SET_STATE) ? design->state_count : design->input_count;
    if (frame->size == 0U) {
        frame->command = byte;
    } else if (frame->size == 1U) {
        frame->sequence = byte;
    } else if ((frame->size - HEAD_SIZE) < (numbers * design->number_size)) {
        design->row[place_of(design, frame->size - HEAD_SIZE)] = byte;
    } else {
        /* The CRC, or more than any request holds. */
    }
    frame->crc = crc_after(frame->crc, byte);
    if (frame->size < UINT32_MAX) {
        frame->size++;
    }
}

/* The payload goes straight into the row, which nothing reads unless the frame proves whole. */
static void receive(request *frame, const estigen_hil_port *port, const estigen_hil_design *design)
{
    bool escaped = false;
    uint8_t byte = port->read_byte();
    while (byte == END) {
        byte = port->read_byte();
    }
    frame->command = 0U;
    frame->sequence = 0U;
    frame->size = 0U;
    frame->crc = CRC_START;
    frame->well_stuffed = true;
    while (byte != END) {
        if (escaped) {
            frame->well_stuffed = frame->well_stuffed && ((byte == ESCAPED_END) || (byte == ESCAPED_ESCAPE));
            take(frame, design, (byte == ESCAPED_END) ? END : ESCAPE);
            escaped = false;
        } else if (byte == ESCAPE) {
            escaped = true;
        } else {
            take(frame, design, byte);
        }
        byte = port->read_byte();
    }
    frame->well_stuffed = frame->well_stuffed && !escaped;
}

static void put(answer *frame, uint8_t byte)
{
    frame->crc = crc_after(frame->crc, byte);
    if ((byte == END) || (byte == ESCAPE)) {
        frame->port->write_byte(ESCAPE);
        frame->port->write_byte((byte == END) ? ESCAPED_END : ESCAPED_ESCAPE);
    } else {
        frame->port->write_byte(byte);
    }
}

static void put_word(answer *frame, uint32_t word)
{
    for (uint32_t shift = 0U; shift < 32U; shift += 8U) {
        put(frame, (uint8_t)(word >> shift));
    }
}

static void put_row(answer *frame, const estigen_hil_design *design, uint32_t numbers)
{
    for (uint32_t position = 0U; position < (numbers * design->number_size); position++) {
        put(frame, design->row[place_of(design, position)]);
    }
}

static void put_identity(answer *frame, const estigen_hil_design *design)
{
    put(frame, VERSION);
    put(frame, (frame->port->cycles != NULL) ? 1U : 0U);
    for (uint32_t i = 0U; i < sizeof design->fingerprint; i++) {
        put(frame, design->fingerprint[i]);
    }
    for (uint32_t i = 0U; design->name[i] != '\0'; i++) {
        put(frame, (uint8_t)design->name[i]);
    }
}

static void put_step(answer *frame, const estigen_hil_design *design)
{
    uint32_t (*const cycles)(void) = frame->port->cycles;
    design->load_inputs();
    const uint32_t start = (cycles != NULL) ? cycles() : 0U;
    const uint32_t status = design->step();
    const uint32_t stop = (cycles != NULL) ? cycles() : 0U;
    design->store_outputs();
    put_word(frame, status);
    put_word(frame, stop - start);
    put_row(frame, design, design->output_count);
}

/* The first byte of the answer. */
static uint8_t verdict(const request *frame, const estigen_hil_design *design)
{
    uint8_t result = (uint8_t)(frame->command | ANSWER);
    uint32_t numbers = (frame->command == STEP) ? design->input_count : 0U;
    if (frame->command == SET_STATE) {
        numbers = design->state_count;
    }
    if (!frame->well_stuffed || (frame->size < (HEAD_SIZE + CRC_SIZE)) || (frame->crc != CRC_RESIDUE)) {
        result = DAMAGED;
    } else if ((frame->command < HELLO) || (frame->command > STEP) ||
               (frame->size != (HEAD_SIZE + (numbers * design->number_size) + CRC_SIZE))) {
        result = REFUSED;
    } else {
        /* It is carried out. */
    }
    return result;
}

void estigen_hil_serve(const estigen_hil_port *port, const estigen_hil_design *design)
{
    request asked;
    answer frame;
    receive(&asked, port, design);
    const uint8_t command = verdict(&asked, design);
    frame.port = port;
    frame.crc = CRC_START;
    port->write_byte(END);
    put(&frame, command);
    put(&frame, asked.sequence);
    switch (command) {
    case ANSWER | HELLO:
        put_identity(&frame, design);
        break;
    case ANSWER | RESET:
        design->reset();
        break;
    case ANSWER | SET_STATE:
        design->load_state();
        break;
    case ANSWER | GET_STATE:
        design->store_state();
        put_row(&frame, design, design->state_count);
        break;
    case ANSWER | STEP:
        put_step(&frame, design);
        break;
    default:
        break;
    }
    put_word(&frame, ~frame.crc);
    port->write_byte(END);
}
