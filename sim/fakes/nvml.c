// A libnvidia-ml.so.1 for machines with no GPU. Each call reads its answer from the file that NVML_STATE names.
//
// A line is "DEVICE.FIELD=VALUE". A field that is missing is unsupported. The value "!N" is the error N, and "hang"
// blocks until it changes. "DEVICE.all" stands in for every field. Slice S of card C is the device 100 * (C + 1) + S.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, TIMEOUT = 10 };
typedef unsigned long long u64;
typedef long Device;  // Its number plus one, so that no handle is null.
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } Pci;
typedef struct { unsigned pid; u64 bytes; unsigned gpu_instance, compute_instance; } Process;
typedef struct { unsigned pid; u64 at_us; unsigned sm, memory, encoder, decoder; } Sample;
typedef struct { Device device; u64 type, data; unsigned gpu_instance, compute_instance; } Event;
typedef struct { Device device; u64 told; } EventSet;

static __thread char value[1024];

static int find(Device device, const char *field) {
    char key[64], line[1024];
    int length = snprintf(key, sizeof key, "%ld.%s=", device - 1, field), found = 0;
    FILE *file = fopen(getenv("NVML_STATE"), "r");
    while (file && !found && fgets(line, sizeof line, file))
        if ((found = !strncmp(line, key, length))) strcpy(value, line + length), value[strcspn(value, "\n")] = 0;
    if (file) fclose(file);
    return found;
}

static int get(Device device, const char *field) {
    for (;;) {
        if (!find(device, "all") && !find(device, field)) return NOT_SUPPORTED;
        if (strcmp(value, "hang")) return value[0] == '!' ? atoi(value + 1) : OK;
        usleep(50000);
    }
}

#define GET(device, field) do { int error = get(device, field); if (error) return error; } while (0)

static int text(Device d, const char *field, char *out, unsigned size) {
    GET(d, field);
    snprintf(out, size, "%s", value);
    return OK;
}

static int number(Device d, const char *field, unsigned *out) {
    GET(d, field);
    *out = strtoul(value, NULL, 0);
    return OK;
}

static int link_end(Device d, unsigned link) {
    char field[16];
    snprintf(field, sizeof field, "link%u", link);
    return get(d, field);
}

// Processes are "PID:MIB:LOAD:ENCODER" with spaces between. -1 MiB is unknown.
static int processes(Device d, const char *field, unsigned *count, Process *held, Sample *samples) {
    GET(d, field);
    unsigned n = 0, pid, load, encoder, room = held || samples ? *count : 0;
    long mb;
    struct timeval now;
    gettimeofday(&now, NULL);
    for (int at = 0, step; sscanf(value + at, "%u:%ld:%u:%u%n", &pid, &mb, &load, &encoder, &step) == 4; at += step, n++) {
        if (held && n < room) held[n] = (Process){pid, mb < 0 ? -1ULL : (u64)mb << 20};
        if (samples && n < room) samples[n] = (Sample){pid, now.tv_sec * 1000000ULL + now.tv_usec, load, 0, encoder};
    }
    *count = n;
    return n > room ? INSUFFICIENT_SIZE : OK;
}

int nvmlInitWithFlags(unsigned flags) { return get(0, "init"); }
const char *nvmlErrorString(int error) { return "Some Error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return text(0, "driver", out, size); }
int nvmlSystemGetCudaDriverVersion(unsigned *out) { return number(0, "cuda", out); }
int nvmlDeviceGetCount_v2(unsigned *out) { return number(0, "count", out); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *out) { return get(*out = index + 1, "there"); }
int nvmlDeviceGetName(Device d, char *out, unsigned size) { return text(d, "name", out, size); }
int nvmlDeviceGetUUID(Device d, char *out, unsigned size) { return text(d, "uuid", out, size); }
int nvmlDeviceGetEnforcedPowerLimit(Device d, unsigned *out) { return number(d, "limit_mw", out); }
int nvmlDeviceGetPowerUsage(Device d, unsigned *out) { return number(d, "power_mw", out); }
int nvmlDeviceGetUtilizationRates(Device d, unsigned *out) { return number(d, "load", out); }
int nvmlDeviceGetTemperature(Device d, int sensor, unsigned *out) { return number(d, "celsius", out); }
int nvmlDeviceGetTemperatureThreshold(Device d, int kind, unsigned *out) { return number(d, "slowdown", out); }
int nvmlDeviceGetTotalEccErrors(Device d, int kind, int span, unsigned *out) { return number(d, "ecc", out); }
int nvmlDeviceGetMigMode(Device d, unsigned *now, unsigned *pending) { return number(d, "mig", now); }
int nvmlDeviceGetMaxMigDeviceCount(Device d, unsigned *out) { return *out = 7, OK; }
int nvmlDeviceGetNvLinkState(Device d, unsigned link, unsigned *out) { return *out = 1, link_end(d, link); }

int nvmlDeviceGetMigDeviceHandleByIndex(Device d, unsigned index, Device *out) {
    return find(*out = 100 * d + index + 1, "there") ? OK : NOT_FOUND;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(Device d, unsigned link, unsigned *out) {
    int error = link_end(d, link);
    return *out = strcmp(value, "switch") ? 0 : 2, error;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(Device d, unsigned link, Pci *out) {
    int error = link_end(d, link);
    return strncpy(out->bus_id, value, 31), error;
}

int nvmlDeviceGetPciInfo_v3(Device d, Pci *out) {
    return number(d, "pci_id", &out->id), text(d, "bus", out->bus_id, sizeof out->bus_id);
}

int nvmlDeviceGetMemoryInfo(Device d, u64 *out) {  // In all, free and used.
    GET(d, "total_mb");
    out[0] = strtoull(value, NULL, 10) << 20;
    out[2] = get(d, "used_mb") ? 0 : strtoull(value, NULL, 10) << 20;
    return OK;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(Device d, unsigned *count, Process *out) {
    return processes(d, "processes", count, out, NULL);
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device d, unsigned *count, Process *out) {
    return *count = 0, get(d, "processes");
}

int nvmlDeviceGetProcessUtilization(Device d, Sample *out, unsigned *count, u64 since_us) {
    GET(d, "metered");
    int error = processes(d, "processes", count, NULL, out);
    return error || *count ? error : NOT_FOUND;
}

int nvmlEventSetCreate(EventSet **out) { return *out = calloc(1, sizeof(EventSet)), OK; }

int nvmlDeviceRegisterEvents(Device d, u64 types, EventSet *set) {
    *set = (EventSet){d, find(d, "xid") ? atoi(value) : 0};
    return OK;
}

int nvmlEventSetWait_v2(EventSet *set, Event *out, unsigned timeout_ms) {
    if (!find(set->device, "xid") || set->told == (u64)atoi(value)) return TIMEOUT;
    *out = (Event){set->device, 8, set->told = atoi(value)};
    return OK;
}
