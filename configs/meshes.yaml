# The meshes of the multi-card tests: each axis with its size, outermost first. There is one launch per card count.
# A strategy never names `spare`, so on such a mesh it uses fewer cards than there are.
pair: {dp: 2}
pair_tp: {tp: 2}
pair_ep: {ep: 2}
pair_unused: {spare: 2}
dp_tp: {dp: 2, tp: 2}
dp_sp: {dp: 2, sp: 2}
tp_sp: {tp: 2, sp: 2}
dp_ep: {dp: 2, ep: 2}
ep_tp: {ep: 2, tp: 2}
tp_spare: {tp: 2, spare: 2}
ep_spare: {ep: 2, spare: 2}
dp_tp_sp: {dp: 2, tp: 2, sp: 2}
dp_ep_tp: {dp: 2, ep: 2, tp: 2}
