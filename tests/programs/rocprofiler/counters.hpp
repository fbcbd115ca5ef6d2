// Agents, and their counters. No hardware counts here: SQ_WAVES is a kernel's work-items by 64, shared
// unevenly between two instances, and the others follow from it.
#pragma once
#include "contexts.hpp"

constexpr u64 FIRST_AGENT = 4200, FIRST_COUNTER = 60, MAX_AGENTS = 16;
static Bytes<AGENT_BYTES> agents[MAX_AGENTS];
static std::atomic<u64> waves_run[MAX_AGENTS];
static bool has_hsa;

static size_t find_agents() {
    size_t count = 0;
    for (; count < MAX_AGENTS; count++) {
        char text[128];
        snprintf(text, sizeof text, "/sys/class/kfd/kfd/topology/nodes/%zu/properties", count);
        FILE *file = fopen(text, "r");
        if (!file) break;
        unsigned simds = 0;
        while (fgets(text, sizeof text, file)) sscanf(text, "simd_count %u", &simds);
        fclose(file);
        auto &agent = agents[count].put(0, AGENT_BYTES).put(8, FIRST_AGENT + count).put<u32>(16, simds ? 2 : 1);
        agent.put(248, simds ? "gfx90a" : "CPU").put(264, "").put<u32>(280, count).put<u32>(284, count);
        if (FROM_06) agent.put<u32>(292, 15);
    }
    return count;
}

static bool is_gpu(u64 agent) { return agents[agent - FIRST_AGENT].get<u32>(16) == 2; }

API Status rocprofiler_query_available_agents(u32 version, Status (*visit)(u32, const void **, size_t, void *), size_t size,
                                              void *data) {
    static size_t count = find_agents();
    if (version != 1 || size > AGENT_BYTES) return INCOMPATIBLE_ABI;
    const void *pointers[MAX_AGENTS];
    for (size_t i = 0; i < count; i++) pointers[i] = agents + i;
    return visit(version, pointers, count, data);
}

constexpr struct { const char *name, *block, *description, *expression; } OFFERED[] = {
    {"SQ_WAVES", "SQ", "Count of waves", ""},
    {"GRBM_COUNT", "GRBM", "Count of clocks", ""},
    {"GPUBusy", "", "The percentage of time that\nthe GPU was busy", "100*GRBM_GUI_ACTIVE/GRBM_COUNT"},
#define INSTRUCTIONS(kind) {"SQ_INSTS_" #kind, "SQ", "Count of " #kind " instructions", ""}
    INSTRUCTIONS(VALU), INSTRUCTIONS(SALU), INSTRUCTIONS(SMEM), INSTRUCTIONS(FLAT), INSTRUCTIONS(LDS), INSTRUCTIONS(GDS),
    INSTRUCTIONS(VMEM_RD), INSTRUCTIONS(VMEM_WR),
};
constexpr size_t OFFERED_COUNT = sizeof OFFERED / sizeof *OFFERED, SQ_REGISTERS = 8;

API Status rocprofiler_iterate_agent_supported_counters(u64 agent, Status (*visit)(u64, u64 *, size_t, void *), void *data) {
    u64 ids[OFFERED_COUNT];
    for (size_t i = 0; i < OFFERED_COUNT; i++) ids[i] = FIRST_COUNTER + i;
    return visit(agent, ids, is_gpu(agent) ? OFFERED_COUNT : 0, data);
}

API Status rocprofiler_query_counter_info(u64 id, u32 version, Bytes<48> *info) {
    if (version != 1) return INCOMPATIBLE_ABI;
    if (id - FIRST_COUNTER >= OFFERED_COUNT) return COUNTER_NOT_FOUND;
    auto &counter = OFFERED[id - FIRST_COUNTER];
    info->put(0, id).put(8, counter.name).put(16, counter.description).put(24, counter.block).put(32, counter.expression);
    info->put<uint8_t>(40, *counter.expression ? 2 : 0);
    return SUCCESS;
}

API Status rocprofiler_query_record_counter_id(u64 record, u64 *counter) { *counter = record >> 48; return SUCCESS; }

// A configuration is its agent, and a bit for each counter.
API Status CREATE_CONFIG(u64 agent, const u64 *counters, size_t count, u64 *config) {
    require(*config == 0, "a configuration that is not zero is extended");
    if (!has_hsa) return HSA_NOT_LOADED;
    size_t in_sq = 0;
    u64 made = agent << 32;
    for (size_t i = 0; i < count; i++) {
        if (counters[i] - FIRST_COUNTER >= OFFERED_COUNT) return COUNTER_NOT_FOUND;
        in_sq += !strcmp(OFFERED[counters[i] - FIRST_COUNTER].block, "SQ");
        made |= 1 << (counters[i] - FIRST_COUNTER);
    }
    if (in_sq > SQ_REGISTERS) return EXCEEDS_HW_LIMIT;
    *config = made;
    return SUCCESS;
}

static size_t read_counters(u64 config, u64 waves, CounterRecord *records) {
    size_t count = 0;
    for (u64 i = 0; i < OFFERED_COUNT; i++) {
        if (!(config >> i & 1)) continue;
        bool derived = *OFFERED[i].expression;
        u64 total = waves * (i + 1), id = (FIRST_COUNTER + i) << 48;
        records[count++].put(0, id).put<double>(8, derived ? 75 : total / 3);
        if (!derived) records[count++].put(0, id | 1).put<double>(8, total - total / 3);
    }
    return count;
}

API Status COUNT_DISPATCHES(u64 id, decltype(Context::dispatches.choose) choose, void *choose_data,
                            decltype(Context::dispatches.report) report, void *report_data) {
    WHILE_UNLOCKED;
    WITH_CONTEXT(id);
    if (context->device.supply) return AGENT_DISPATCH_CONFLICT;
    context->dispatches = {choose, report, choose_data, report_data};
    return SUCCESS;
}

API Status COUNT_DEVICE(u64 id, u64 buffer, u64 agent, decltype(Context::device.supply) supply, void *data) {
    WHILE_UNLOCKED;
    WITH_CONTEXT(id);
    if (context->dispatches.choose) return AGENT_DISPATCH_CONFLICT;
    if (!buffer_of(buffer)) return BUFFER_NOT_FOUND;
    if (has_fault("permission")) return PERMISSION_DENIED;
    context->device = {supply, data, buffer_of(buffer), agent, 0, 0};
    return SUCCESS;
}

static Status set_config(u64 id, u64 config) {
    WITH_CONTEXT(id);
    require(config >> 32 == context->device.agent, "a configuration is for one agent");
    context->device.config = config;
    return SUCCESS;
}

API Status rocprofiler_start_context(u64 id) {
    WITH_CONTEXT(id);
    if (context->dispatches.choose && has_fault("busy")) return CONTEXT_CONFLICT;
    auto &device = context->device;
    if (context->active.exchange(true) || !device.supply) return SUCCESS;
    if (!has_hsa) return HSA_NOT_LOADED;
    device.supply(id, device.agent, set_config, device.data);
    device.waves = waves_run[device.agent - FIRST_AGENT];
    return SUCCESS;
}

// A device counts from its context's start.
#if SDK_VERSION < 600
API Status SAMPLE_DEVICE(u64 id, u64, u32) {
#else
API Status SAMPLE_DEVICE(u64 id, u64, u32, CounterRecord *array, size_t *) {
    require(!array, "the stand-in samples only into buffers");
#endif
    WITH_CONTEXT(id);
    if (stage != RUNNING) return FINALIZED;
    if (!context->active) return CONTEXT_NOT_STARTED;
    auto &device = context->device;
    CounterRecord records[2 * OFFERED_COUNT];
    size_t count = read_counters(device.config, waves_run[device.agent - FIRST_AGENT] - device.waves, records);
    for (size_t i = 0; i < count; i++) emplace(device.buffer, COUNTERS, 2, records[i]);
    return SUCCESS;
}
