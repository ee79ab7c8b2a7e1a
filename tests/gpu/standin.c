/* A stand-in for libnvidia-ml.so.1. It answers from the file `state` beside it, and appends the
 * key of each call to `calls`. After a version number, each line of `state` is
 *
 *     card/key  return-code  delay-in-microseconds  values...
 *
 * with card -1 for the system. A key that is not there is "not supported". One caller at a time. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <libgen.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef unsigned uint;
typedef unsigned long long u64;
typedef uintptr_t Handle; /* the card's position in the list, plus 1 */
typedef struct { int card; u64 taken; } Sample;

enum { HANG = -1, OK, UNINITIALIZED, INVALID, NOT_SUPPORTED, TOO_SMALL = 7, TIMEOUT = 10 };
enum { SYSTEM = -1, MOST_CARDS = 16, MOST_ROWS = 1024, MOST_VALUES = 64, XID = 8 };

static struct row { char key[64], text[512]; int code; long delay; } rows[MOST_ROWS];
static int row_count, version = -1, started, listed, cards[MOST_CARDS], registered[MOST_CARDS];

/* The values of the last answer. */
static const char *text;
static u64 value[MOST_VALUES];
static int value_count;

static FILE *open_beside(const char *name, const char *mode) {
    static char *folder;
    Dl_info self;
    char path[4096];
    if (!folder && dladdr(rows, &self)) folder = dirname(strdup(self.dli_fname));
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, mode);
    if (!file) abort();
    return file;
}

static struct row *find(const char *key) {
    FILE *file = open_beside("state", "r");
    char line[600];
    if (fgets(line, sizeof line, file) && atoi(line) != version) {
        version = atoi(line);
        for (row_count = 0; row_count < MOST_ROWS && fgets(line, sizeof line, file); row_count++) {
            struct row *row = &rows[row_count];
            row->text[0] = 0;
            sscanf(line, "%63s %d %ld %511[^\n]", row->key, &row->code, &row->delay, row->text);
        }
    }
    fclose(file);
    for (int i = 0; i < row_count; i++)
        if (!strcmp(rows[i].key, key)) return &rows[i];
    return NULL;
}

static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000L + now.tv_nsec / 1000;
}

static int answer(int card, const char *name, long argument) {
    long began = microseconds();
    char key[64], *end;
    snprintf(key, sizeof key, argument < 0 ? "%d/%s" : "%d/%s:%ld", card, name, argument);
    static FILE *log;
    if (!log) log = open_beside("calls", "a");
    fprintf(log, "%s\n", key);
    fflush(log);
    if (!started && strcmp(name, "Init")) return UNINITIALIZED;
    struct row *row;
    while ((row = find(key)) && row->code == HANG) usleep(5000);
    if (!row) return NOT_SUPPORTED;
    while (microseconds() - began < row->delay) {} /* sleeping overshoots such short delays */
    const char *rest = text = row->text;
    for (value_count = 0; value_count < MOST_VALUES; value_count++, rest = end) {
        value[value_count] = strtoull(rest, &end, 10);
        if (end == rest) break;
    }
    return row->code;
}

#define ASK(card, name, argument) \
    do { int code = answer(card, name, argument); if (code) return code; } while (0)
#define CARD(handle) cards[(handle) - 1]

static void list_cards(void) {
    for (listed = 0; listed < value_count; listed++) cards[listed] = value[listed];
}

int nvmlInitWithFlags(uint flags) { ASK(SYSTEM, "Init", -1); list_cards(); started++; return OK; }
int nvmlShutdown(void) { int code = answer(SYSTEM, "Shutdown", -1); started -= !!started; return code; }

int nvmlSystemGetDriverVersion(char *out, uint size) {
    ASK(SYSTEM, "DriverVersion", -1);
    snprintf(out, size, "%s", text);
    return OK;
}

/* The list is the one made at the start, unless the state gives another. */
int nvmlDeviceGetCount_v2(uint *out) {
    ASK(SYSTEM, "Count", -1);
    if (value_count) list_cards();
    *out = listed;
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(uint index, Handle *out) {
    if (index >= (uint)listed) return INVALID;
    ASK(cards[index], "Handle", -1);
    *out = index + 1;
    return OK;
}

#define TEXT(name) int nvmlDeviceGet##name(Handle h, char *out, uint size) \
    { ASK(CARD(h), #name, -1); snprintf(out, size, "%s", text); return OK; }
#define NUMBER(name, type) int nvmlDeviceGet##name(Handle h, type *out) \
    { ASK(CARD(h), #name, -1); *out = value[0]; return OK; }
#define NUMBER_OF(name) int nvmlDeviceGet##name(Handle h, uint which, uint *out) \
    { ASK(CARD(h), #name, which); *out = value[0]; return OK; }

TEXT(UUID)
TEXT(Name)
NUMBER(PowerUsage, uint)
NUMBER(EnforcedPowerLimit, uint)
NUMBER(TotalEnergyConsumption, u64)
NUMBER(CurrentClocksEventReasons, u64)
NUMBER(CurrPcieLinkGeneration, uint)
NUMBER(MaxPcieLinkGeneration, uint)
NUMBER(CurrPcieLinkWidth, uint)
NUMBER(MaxPcieLinkWidth, uint)
NUMBER(PcieReplayCounter, uint)
NUMBER_OF(Temperature)
NUMBER_OF(TemperatureThreshold)
NUMBER_OF(ClockInfo)
NUMBER_OF(MaxClockInfo)
NUMBER_OF(PcieThroughput)

typedef struct { char legacy[16]; uint numbers[5]; char bus[32]; } Pci;
int nvmlDeviceGetPciInfo_v3(Handle h, Pci *out) {
    ASK(CARD(h), "PciInfo", -1);
    snprintf(out->bus, sizeof out->bus, "%s", text);
    return OK;
}

int nvmlDeviceGetUtilizationRates(Handle h, uint *out) {
    ASK(CARD(h), "UtilizationRates", -1);
    out[0] = value[0], out[1] = value[1];
    return OK;
}

typedef struct { uint version; u64 total_reserved_free_used[4]; } Memory;
int nvmlDeviceGetMemoryInfo_v2(Handle h, Memory *out) {
    ASK(CARD(h), "MemoryInfo", -1);
    memcpy(out->total_reserved_free_used, value, sizeof out->total_reserved_free_used);
    return OK;
}

typedef struct { uint version, sensor; int celsius; } Temperature;
int nvmlDeviceGetTemperatureV(Handle h, Temperature *out) {
    ASK(CARD(h), "TemperatureV", out->sensor);
    out->celsius = value[0];
    return OK;
}

int nvmlDeviceGetMarginTemperature(Handle h, int *version_and_celsius) {
    ASK(CARD(h), "MarginTemperature", -1);
    version_and_celsius[1] = value[0];
    return OK;
}

int nvmlDeviceGetTotalEccErrors(Handle h, uint type, uint aggregate, u64 *out) {
    ASK(CARD(h), aggregate ? "LifetimeEccErrors" : "TotalEccErrors", type);
    *out = value[0];
    return OK;
}

int nvmlDeviceGetRemappedRows(Handle h, uint *corrected, uint *uncorrected, uint *pending, uint *failed) {
    ASK(CARD(h), "RemappedRows", -1);
    *corrected = value[0], *uncorrected = value[1], *pending = value[2], *failed = value[3];
    return OK;
}

/* Values: pairs of PID and bytes. */
typedef struct { uint pid; u64 used; uint instances[2]; } Process;
int nvmlDeviceGetComputeRunningProcesses_v3(Handle h, uint *count, Process *out) {
    ASK(CARD(h), "ComputeRunningProcesses", -1);
    uint room = *count;
    if ((*count = value_count / 2) > room) return TOO_SMALL;
    for (uint i = 0; i < *count; i++) out[i] = (Process){value[2 * i], value[2 * i + 1], {0, 0}};
    return OK;
}

/* Values: the type, then one for each scope. The widest scope is their sum. */
typedef struct { uint id, scope; long long times[2]; uint type, code; u64 bits; } Field;
int nvmlDeviceGetFieldValues(Handle h, int count, Field *fields) {
    for (Field *field = fields; field < fields + count; field++) {
        if ((field->code = answer(CARD(h), "Field", field->id))) continue;
        field->type = value[0];
        for (int i = 1; i < value_count; i++)
            if (field->scope == UINT32_MAX || field->scope == (uint)i - 1) field->bits += value[i];
        if (field->type == 1) field->bits |= 0xABull << 32; /* the rest of the union is not ours */
    }
    return OK;
}

int nvmlGpmQueryDeviceSupport(Handle h, uint *out) { ASK(CARD(h), "GpmSupport", -1); out[1] = value[0]; return OK; }
int nvmlGpmSampleAlloc(Sample **out) { ASK(SYSTEM, "GpmSampleAlloc", -1); *out = calloc(1, sizeof **out); return OK; }
int nvmlGpmSampleFree(Sample *sample) { free(sample); return answer(SYSTEM, "GpmSampleFree", -1); }

int nvmlGpmSampleGet(Handle h, Sample *sample) {
    static u64 clock;
    ASK(CARD(h), "GpmSampleGet", -1);
    *sample = (Sample){CARD(h), ++clock};
    return OK;
}

typedef struct { uint id, code; double value; char *names[3]; } Mean;
typedef struct { uint version, count; Sample *older, *newer; Mean means[]; } Means;
int nvmlGpmMetricsGet(Means *get) {
    Sample *older = get->older, *newer = get->newer;
    if (!older->taken || older->taken >= newer->taken || older->card != newer->card) return INVALID;
    for (Mean *mean = get->means; mean < get->means + get->count; mean++)
        if (!(mean->code = answer(newer->card, "Gpm", mean->id))) mean->value = strtod(text, NULL);
    return OK;
}

int nvmlEventSetCreate(void **out) { ASK(SYSTEM, "EventSetCreate", -1); *out = registered; return OK; }
int nvmlEventSetFree(void *set) { memset(set, 0, sizeof registered); return answer(SYSTEM, "EventSetFree", -1); }

int nvmlDeviceRegisterEvents(Handle h, u64 types, int *set) {
    ASK(CARD(h), "RegisterEvents", -1);
    set[CARD(h)] = types & XID;
    return OK;
}

/* Values: pairs of card and Xid, for all that have happened. Each is handed out once at most. */
typedef struct { Handle device; u64 type, data; } Event;
int nvmlEventSetWait_v2(int *set, Event *out, uint timeout) {
    static int next;
    ASK(SYSTEM, "EventSetWait", -1);
    while (next < value_count) {
        int card = value[next++];
        u64 xid = value[next++];
        for (int i = 0; i < listed; i++)
            if (cards[i] == card && set[card]) return *out = (Event){i + 1, XID, xid}, OK;
    }
    return TIMEOUT;
}
