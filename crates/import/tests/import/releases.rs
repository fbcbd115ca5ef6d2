//! The layouts of rocprofv2, of ROCm 6.2's rocprofv3 and of the latest rocpd, with the columns and keys that their
//! writers have.

use serde_json::{Value, json};

use crate::support::{Folder, Output, assert_says, error_of, read};
use crate::synthetic::Run;
use crate::writers::SUFFIX;

const V2: &str = "Dispatch_ID,GPU_ID,Queue_ID,PID,TID,Grid_Size,Workgroup_Size,LDS_Per_Workgroup,\
    Scratch_Per_Workitem,Arch_VGPR,Accum_VGPR,SGPR,Wave_Size,Kernel_Name,Start_Timestamp,End_Timestamp,Correlation_ID";

/// For each kernel: its path, its length and its counters.
fn kernels(output: &Output) -> Vec<String> {
    let mut kernels = output.of_type("kernel");
    kernels.sort_by_key(|kernel| kernel.start);
    let lines = kernels.into_iter().map(|kernel| {
        let counters: String = (kernel.attributes.iter())
            .filter_map(|(key, value)| Some(format!(" {}={value}", key.strip_prefix("rocm.counter.")?)))
            .collect();
        format!("{} {}{counters}", output.path(kernel), kernel.end - kernel.start)
    });
    lines.collect()
}

#[test]
fn both_layouts_of_rocprofv2_give_kernels_with_their_counters_alone() {
    let later = format!(
        "{V2},SQ_WAVES\n\n0,4,1,9,9,1024,64,512,0,8,0,16,64,\"k(int, int) (.kd)\",1001,1252,0,16.000000\n"
    );
    let earlier = "Dispatch_ID,GPU_ID,Queue_ID,Queue_Index,PID,TID,GRD,WGR,LDS,SCR,Arch_VGPR,ACCUM_VGPR,SGPR,\
        Wave_Size,SIG,OBJ,Kernel_Name,Start_Timestamp,End_Timestamp,Correlation_ID,SQ_WAVES\n\n\
        0,4,1,3,9,9,1024,64,512,0,8,0,16,64,1400,1,\"k(int, int) (.kd)\",1001,1252,0,16.000000\n";
    for text in [&later, earlier] {
        let output = Folder::with("results_a.csv", text).import();
        assert_eq!(kernels(&output), ["gpu activity > k 251 SQ_WAVES=16"]);
        let keys = [
            "rocm.kernel.name",
            "process.pid",
            "hw.id",
            "rocm.kernel.grid_size",
            "rocm.kernel.shared_memory",
        ];
        assert_eq!(keys.map(|key| output.only("k").get(key)), ["k(int, int)", "9", "node-4", "1024", "512"]);
    }
}

#[test]
fn a_dispatch_with_a_row_for_each_die_is_one_kernel() {
    let row = |dispatch, times, die, waves| {
        format!(
            "{dispatch},4,1,9,9,1024,64,0,0,8,0,16,64,\"k() (.kd)\",{times},0,{die},{waves}.000000,1.000000\n"
        )
    };
    let rows = [row(0, "1001,1252", 0, 3), row(0, "1001,1252", 1, 4), row(1, "2001,2102", 0, 5)].concat();
    let output = Folder::with("a.csv", format!("{V2},XCC_Index,SQ_WAVES,TCC_HIT\n\n{rows}")).import();
    assert_eq!(
        kernels(&output),
        ["gpu activity > k 251 SQ_WAVES=7 TCC_HIT=2", "gpu activity > k 101 SQ_WAVES=5 TCC_HIT=1"]
    );
}

#[test]
fn the_other_traces_of_rocprofv2_are_not_taken_for_damage() {
    let folder =
        Folder::with("results_a.csv", format!("{V2}\n0,4,1,9,9,64,64,0,0,8,0,16,64,\"k()\",1001,1252,0\n"));
    let others = [
        (
            "hcc_ops_trace.csv",
            "Domain,Operation,Kernel_Name,Start_Timestamp,Stop_Timestamp,Correlation_ID\n\n",
        ),
        ("async_copy_trace.csv", "Domain,Operation,Start_Timestamp,Stop_Timestamp,Correlation_ID\n\n"),
        ("roctx_trace.csv", "Domain,ROCTX_ID,Message,Timestamp\n\n"),
    ];
    for (name, text) in others {
        folder.write(name, text);
        assert_says(&error_of(name, text), &["rocprofv2", "does not import"]);
    }
    let capture = read(folder.path());
    assert_eq!((capture.errors.len(), capture.skipped.len(), capture.counts().kernels), (0, 3, 1));
}

/// In ROCm 6.2, with no times and no kernel id.
const COUNTERS: &str = "Correlation_Id,Dispatch_Id,Agent_Id,Queue_Id,Process_Id,Thread_Id,Grid_Size,Kernel_Name,\
    Workgroup_Size,LDS_Block_Size,Scratch_Size,VGPR_Count,SGPR_Count,Counter_Name,Counter_Value\n\
    5,2,1,3,40,41,64,\"b()\",64,0,0,8,16,\"SQ_WAVES\",20\n\
    5,1,1,3,40,41,64,\"a()\",64,0,0,8,16,\"SQ_WAVES\",10\n";
/// What the traces of ROCm 6.2 below hold: a graph of two kernels, and scratch memory.
const GRAPH: [&str; 2] = [
    "gpu activity > hipGraphLaunch > a 101 SQ_WAVES=10",
    "gpu activity > hipGraphLaunch > b 203 SQ_WAVES=20",
];

#[test]
fn csv_without_dispatch_ids_joins_counters_by_correlation_and_order() {
    let folder = Folder::with("40_counter_collection.csv", COUNTERS);
    folder.write(
        "40_hip_api_trace.csv",
        "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n\
         HIP_RUNTIME_API,hipGraphLaunch,40,41,5,1001,1502\n",
    );
    folder.write(
        "40_kernel_trace.csv",
        "Kind,Agent_Id,Queue_Id,Kernel_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp,Private_Segment_Size,\
         Group_Segment_Size,Workgroup_Size_X,Workgroup_Size_Y,Workgroup_Size_Z,Grid_Size_X,Grid_Size_Y,Grid_Size_Z\n\
         KERNEL_DISPATCH,1,3,2,\"b()\",5,3001,3204,0,0,64,1,1,64,1,1\n\
         KERNEL_DISPATCH,1,3,1,\"a()\",5,2001,2102,0,0,64,1,1,64,1,1\n",
    );
    folder.write(
        "40_scratch_memory_trace.csv",
        "Kind,Operation,Agent_Id,Queue_Id,Thread_Id,Alloc_flags,Start_Timestamp,End_Timestamp\n\
         SCRATCH_MEMORY,SCRATCH_MEMORY_ALLOC,1,3,42,0,1601,1702\n",
    );
    let output = folder.import();
    assert_eq!(kernels(&output), GRAPH);
    assert_eq!((output.last.len(), output.only("scratch allocate").get("process.pid")), (1, "40".into()));
}

/// With no host, streams, arguments or sizes of scratch, and with counter records that have no times.
fn json_of_6_2(is_traced: bool) -> String {
    let (gpu, id) = (json!({"handle": 77}), json!({"internal": 5, "external": 0}));
    let info = |dispatch: u64| json!({"agent_id": gpu, "queue_id": {"handle": 3}, "kernel_id": dispatch, "dispatch_id": dispatch});
    let record = |kind: u64, (start, end): (u64, u64), (key, value): (&str, Value)| {
        json!({"kind": kind, "operation": 1, "correlation_id": id, "thread_id": 41,
            "start_timestamp": start, "end_timestamp": end, key: value})
    };
    let counted = [2, 1].map(|dispatch| {
        json!({"dispatch_data": {"correlation_id": id, "dispatch_info": info(dispatch)},
            "records": [{"counter_id": {"handle": 8}, "value": dispatch * 10}], "thread_id": 41, "lds_block_size_v": 0})
    });
    let traced = json!({
        "kernel_dispatch": [record(1, (3001, 3204), ("dispatch_info", info(2))), record(1, (2001, 2102), ("dispatch_info", info(1)))],
        "hip_api": [record(0, (1001, 1502), ("size", json!(56)))],
        "scratch_memory": [record(2, (1201, 1302), ("agent_id", gpu.clone()))],
    });
    let kinds = [
        ("HIP_RUNTIME_API", "hipGraphLaunch"),
        ("KERNEL_DISPATCH", "KERNEL_DISPATCH_COMPLETE"),
        ("SCRATCH_MEMORY", "SCRATCH_MEMORY_ALLOC"),
    ];
    let kinds = kinds.map(|(kind, operation)| json!({"kind": kind, "operations": ["NONE", operation]}));
    let process = json!({
        "metadata": {"pid": 40, "init_time": 1, "fini_time": 9000},
        "agents": [{"id": gpu, "type": 2, "node_id": 1, "name": "gfx90a"}],
        "counters": [{"id": {"handle": 8}, "name": "SQ_WAVES"}],
        "strings": {"buffer_records": kinds},
        "kernel_symbols": [{"kernel_id": 1, "formatted_kernel_name": "a()"}, {"kernel_id": 2, "formatted_kernel_name": "b()"}],
        "callback_records": {"counter_collection": counted},
        "buffer_records": if is_traced { traced } else { json!({"kernel_dispatch": []}) },
    });
    json!({"rocprofiler-sdk-tool": [process]}).to_string()
}

#[test]
fn json_without_the_later_keys_is_read_and_nothing_is_made_up_for_them() {
    let output = Folder::with("40_results.json", json_of_6_2(true)).import();
    assert_eq!(kernels(&output), GRAPH);
    let keys = ["process.pid", "hw.id", "host.name", "rocm.stream.id"];
    assert_eq!(keys.map(|key| output.only("a").get(key)), ["40", "node-1", "", ""]);
    assert_eq!(
        output.path(output.only("scratch allocate")),
        "gpu activity > hipGraphLaunch > scratch allocate"
    );
}

#[test]
fn counters_without_times_in_two_formats_are_imported_once() {
    let folder = Folder::with("40_results.json", json_of_6_2(false));
    folder.write("40_counter_collection.csv", COUNTERS);
    folder.write("50_counter_collection.csv", COUNTERS.replace(",40,", ",50,"));
    let output = folder.import();
    assert_eq!((output.last.len(), output.total("rocm.counter.SQ_WAVES")), (2, 60.0));
}

#[test]
fn the_further_files_of_a_recent_rocpd_convert_are_neither_damage_nor_more_work() {
    let (mut run, folder) = (Run::new(40), Folder::new());
    run.launch("k()");
    run.write_csv(&folder, "out_");
    let others = [
        (
            "graph_launch_trace",
            "Guid,Kind,Agent_Id,Queue_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp,Duration,\
             Graph_Exec_Id,Kernel_Dispatch_Count\ng,Graph Launch,Agent 1,3,41,5,1001,1502,501,1,2\n",
        ),
        (
            "hip_event_trace",
            "Guid,Kind,Operation,Agent_Id,Queue_Id,Stream_Id,Thread_Id,Event_Handle,Source_Queue_Id,\
             Correlation_Id,Start_Timestamp,End_Timestamp\ng,HIP_EVENT,RECORD,Agent 1,3,1,41,9,3,5,1001,1502\n",
        ),
        (
            "spm_counter_collection_trace",
            "Guid,Correlation_Id,Dispatch_Id,Agent_Id,Queue_Id,Process_Id,Kernel_Name,Counter_Name,\
             Counter_Value,Timestamp\ng,5,1,Agent 1,3,40,k(),SQ_WAVES[XCC: 0],7,1203\n",
        ),
    ];
    others.iter().for_each(|(kind, text)| _ = folder.write(&format!("out_{kind}.csv"), text));
    let capture = read(folder.path());
    assert_eq!((capture.errors.len(), capture.skipped.len(), capture.counts().kernels), (0, 3, 1));
}

#[test]
fn scratch_that_rocpd_convert_lists_among_allocations_is_no_allocation() {
    let rows = [
        ("MEMORY_ALLOCATION_ALLOCATE", "7F00"),
        ("MEMORY_ALLOCATION_ALLOCATE", "0000"),
        ("SCRATCH_MEMORY_ALLOCATE", "0000"),
        ("", "0000"),
    ];
    let rows = rows.map(|(operation, address)| format!("g,{operation},Agent 1,64,0x{address},5,1001,1502\n"));
    let header =
        "Guid,Operation,Agent_Id,Allocation_Size,Address,Correlation_Id,Start_Timestamp,End_Timestamp";
    let capture = read(Folder::with("a.csv", format!("{header}\n{}", rows.concat())).path());
    assert_eq!((capture.errors.len(), capture.counts().allocations), (0, 1));
    assert_says(&capture.notes.concat(), &["3 scratch events"]);
}

#[test]
fn rocpds_tables_of_graphs_and_events_are_counted_as_left_out() {
    let mut run = Run::new(40);
    run.launch("k()");
    let table = |name| format!("CREATE TABLE `rocpd_{name}{SUFFIX}` AS SELECT 40 AS pid;");
    let capture =
        read(Folder::with("a.db", run.rocpd(&["graph_launch", "hip_event"].map(table).concat())).path());
    assert_says(&capture.notes.concat(), &["Left out: 2 records of whole graphs"]);
}
