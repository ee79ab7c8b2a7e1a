"""SGLang's defaults that are neither off nor unset, as its releases up to 1.0.1 report them.

They only keep a worker's list of settings short. A default that is missing here is listed too.
"""

_PAIRS = """
    asr_max_buffer_seconds=60 asr_max_concurrent_sessions=32 attn_cp_size=1 batch_notify_size=16
    bf16_gemm_backend=auto boundary_reduction=rs+rsv c128_page_size=16 cpu_offload_gb=0
    dcp_comm_backend=ag_rs dcp_size=1 decode_log_interval=40 deepep_dispatcher_output_dtype=auto
    deepep_mode=auto deepep_v2_mode=direct detokenizer_worker_num=1 device_lora_eviction_policy=lru
    disable_piecewise_cuda_graph=true disaggregation_decode_allocation_policy=early
    disaggregation_decode_host_receive_threshold=1.0 disaggregation_decode_polling_interval=1
    disaggregation_max_top_logprobs_num=128 dllm_fdfo=true dsa_paged_mqa_logits_backend=auto
    dsa_topk_backend=sgl-kernel dsa_triton_union=0 dsv4_attn_backend=auto dsv4_prefill_backend=auto
    dwdp_size=1 dynamic_batch_tokenizer_batch_size=32 encoder_transfer_backend=zmq_to_scheduler
    ep_num_redundant_experts=0 eplb_algorithm=auto eplb_min_rebalancing_utilization_threshold=1.0
    eplb_rebalance_num_iterations=1000 expert_balancedness_report_mode=off
    expert_distribution_recorder_buffer_size=1000 flashinfer_mxfp4_moe_precision=default
    fp4_gemm_runner_backend=auto fp8_gemm_runner_backend=auto frontend=python fuseep_mode=2
    gc_freeze_on_idle_secs=0.0 gc_warning_threshold_secs=0.0 grammar_backend=xgrammar
    grpc_worker_threads=4 hicache_host_memory_fraction=0.8 hicache_host_memory_mode=cache
    hicache_io_backend=kernel hicache_mem_layout=page_first hicache_ratio=2.0
    hicache_storage_prefetch_policy=timeout hicache_storage_prefetch_retry_max_attempts=8
    hicache_storage_prefetch_retry_poll_interval=8 hicache_write_policy=write_through
    http2_initial_connection_window_size=1048576 http2_max_concurrent_streams=200
    hybrid_cache_checkpoints_level=2 image_processor_backend=auto kt_method=AMXINT4
    kt_threadpool_count=2 kv_canary_sweep_interval=0 layernorm_sp_min_tokens=0
    linear_attn_backend=triton linear_replayssm_cache_len=16 lm_head_vp_size=1
    load_balance_method=round_robin load_snapshot_publish_interval=15 log_requests_level=2
    lora_backend=csgmv lora_drain_wait_threshold=0.0 lora_eviction_policy=lru mamba_backend=triton
    mamba_cache_philox_rounds=0 mamba_full_memory_ratio=0.9 mamba_radix_cache_strategy=auto
    mamba_scheduler_strategy=no_buffer mamba_track_interval=256 max_device_loras=8
    max_lora_chunk_size=16 max_loras_per_batch=8 mm_feature_transport=cpu
    mm_global_cache_backend=mooncake mm_io_worker_num=0 mm_processor_worker_num=0 model_impl=auto
    moe_dp_size=1 moe_runner_backend=auto nsa_prefill_cp_mode=round-robin-split
    num_continuous_decode_steps=1 offload_group_size=-1 offload_mode=cpu offload_num_in_group=1
    offload_prefetch_step=1 optimistic_prefill_attempts=0 piecewise_cuda_graph_compiler=eager
    piecewise_cuda_graph_max_tokens=512 ple_offload_backend=pinned pp_async_batch_depth=0
    prefill_answers_alone=true prefill_cp_mode=in-seq-split prefill_decode_interval=0
    prefill_decode_interval_min_bs=0 prefill_delayer_fill_ratio=0.9
    prefill_delayer_kv_high_watermark=0.9 prefill_delayer_max_delay_passes=30
    prefill_delayer_mode=legacy prefill_delayer_stall_ticks=10 prefill_delayer_ttft_ticks=200
    prefill_kv_cache_dequant_dtype=auto priority_scheduling_preemption_threshold=10
    qsa_indexer_dtype=auto radix_eviction_policy=lru record_nolora_graph=true
    retraction_policy=length sampling_backend=flashinfer sampling_mask_max_tokens=4096
    schedule_conservativeness=1.0 scheduler_recv_interval=1 shortest_prefill_aging_factor=0.0
    sm_group_num=8 speculative_accept_threshold_acc=1.0 speculative_accept_threshold_single=1.0
    speculative_attention_mode=prefill speculative_boundary_reduction=rs+rsv
    speculative_domino_candidate_pool_size=2048 speculative_dsa_topk_backend=sgl-kernel
    speculative_moe_runner_backend=auto speculative_ngram_capacity=10000000
    speculative_ngram_external_corpus_max_tokens=10000000 speculative_ngram_external_sam_budget=0
    speculative_ngram_match_type=BFS speculative_ngram_max_bfs_breadth=10
    speculative_ngram_max_trie_depth=18 speculative_ngram_min_bfs_breadth=1
    swa_full_tokens_ratio=0.8 tbo_token_distribution_threshold=0.48 tokenizer_backend=huggingface
    tokenizer_mode=auto tokenizer_worker_num=1 torch_compile_max_bs=32
    triton_attention_num_kv_splits=8 uniboost_gamma=10.0
    unified_cache_external_linker_backend=mooncake uocr_doc_page_window=1 uocr_max_page_tokens=0
    watermark_algorithm=gumbel watermark_context_window=4 watermark_max_probability=1.0
    watermark_mixing_probability=0.5 weight_cache_mode=off weight_cache_transport=auto
"""
DEFAULTS = dict(pair.split("=") for pair in _PAIRS.split())
