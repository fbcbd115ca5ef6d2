"""The kernels of `sgl_kernel` that speculative decoding needs, for drafts that are a chain and not a tree."""

import torch


def reconstruct_indices_from_tree_mask(
    _mask, lengths, positions, index, next_token, next_sibling, size, drafts
):
    offsets = torch.arange(drafts)
    positions.view(size, drafts)[:] = lengths[:, None] + offsets
    index.view(-1)[:] = torch.arange(size * drafts)
    next_token.view(size, drafts)[:] = torch.where(offsets + 1 < drafts, offsets + 1, -1)
    next_sibling.fill_(-1)


def verify_tree_greedy_cpu(predicts, accept_index, accept_token_num, candidates, target_predict, **_):
    size, drafts = candidates.shape
    accepted = (candidates[:, 1:] == target_predict[:, :-1]).cumprod(1).sum(1)
    accept_token_num[:] = accepted
    predicts[: size * drafts] = target_predict.flatten()
    for row, count in enumerate(accepted.tolist()):
        accept_index[row, : count + 1] = row * drafts + torch.arange(count + 1)


def assign_extend_cache_locs_cpu(rows, table, starts, ends, slots, _width):
    found = torch.cat([table[row, start:end] for row, start, end in zip(rows, starts, ends)])
    slots[: len(found)] = found


def assign_req_to_token_pool_cpu(rows, table, starts, ends, slots, _width):
    for row, start, end in zip(rows, starts, ends):
        table[row, start:end], slots = slots[: end - start], slots[end - start :]


def fill_accept_out_cache_loc_cpu(accept_index, slots, accepted_slots):
    found = slots[accept_index[accept_index >= 0]]
    accepted_slots[: len(found)] = found


def copy_all_layer_kv_cache_cpu(*_):
    """The simulated model reads no KV cache."""
