// The XDP program of `af_xdp` links. It takes Tagwire's frames, and passes all others to the kernel.

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>

// These need the types above.
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "pmd_glue/xdp/xdp_settings.h"

enum {
  arp_sender_offset = 14,
  arp_target_offset = 24,
  solicitation = 135,
  advertisement = 136,
  solicitation_size = 24,
  target_offset = 8,
  fragment_bits = 0x3fff,
  vlan_bits = 0xfff
};

// By NIC, and then by queue.
struct {
  __uint(type, BPF_MAP_TYPE_XSKMAP);
  __uint(max_entries, xdp_max_nics* xdp_max_queues);
  __type(key, __u32);
  __type(value, __u32);
} sockets SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(map_flags, BPF_F_MMAPABLE);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, struct XdpSettings);
} settings SEC(".maps");

static __always_inline int is_own_ipv6(const struct XdpSettings* own, const __be32* ip) {
  return (own->ipv6[0] | own->ipv6[3]) != 0 && ((ip[0] ^ own->ipv6[0]) | (ip[1] ^ own->ipv6[1]) |
                                                (ip[2] ^ own->ipv6[2]) | (ip[3] ^ own->ipv6[3])) == 0;
}

static __always_inline int is_our_ipv6(const struct XdpSettings* own, const struct ipv6hdr* ip,
                                       const void* end) {
  const __u8* payload = (const void*)(ip + 1);
  if ((const void*)(payload + sizeof(struct udphdr)) > end) return 0;
  if (is_own_ipv6(own, (const __be32*)&ip->daddr))
    return own->whole_address ||
           (ip->nexthdr == IPPROTO_UDP && own->ports[((const struct udphdr*)payload)->dest]);
  return own->whole_address && (const void*)(payload + solicitation_size) <= end &&
         ip->nexthdr == IPPROTO_ICMPV6 && (payload[0] == solicitation || payload[0] == advertisement) &&
         is_own_ipv6(own, (const __be32*)(payload + target_offset));
}

static __always_inline int is_ours(const struct XdpSettings* own, __u32 strips_tags, const void* at,
                                   const void* end) {
  const struct ethhdr* ethernet = at;
  const __be16* tag = (const void*)(ethernet + 1);
  if ((const void*)(tag + 2) > end) return 0;
  const int tagged = ethernet->h_proto == bpf_htons(ETH_P_8021Q);
  if (tagged ? (bpf_ntohs(tag[0]) & vlan_bits) != own->vlan : own->vlan != 0 && !strips_tags) return 0;
  const __be16 type = tagged ? tag[1] : ethernet->h_proto;
  const __u8* packet = (const void*)(tagged ? tag + 2 : tag);

  if (type == bpf_htons(ETH_P_IPV6)) return is_our_ipv6(own, (const void*)packet, end);
  // An ARP packet is as long as an IPv4 header and a UDP header.
  if (own->ipv4 == 0 || (const void*)(packet + sizeof(struct iphdr) + sizeof(struct udphdr)) > end) return 0;
  if (type == bpf_htons(ETH_P_ARP))
    return own->whole_address && (*(const __be32*)(packet + arp_target_offset) == own->ipv4 ||
                                  *(const __be32*)(packet + arp_sender_offset) == own->ipv4);
  const struct iphdr* ip = (const void*)packet;
  if (type != bpf_htons(ETH_P_IP) || ip->daddr != own->ipv4) return 0;
  if (own->whole_address) return 1;
  const struct udphdr* udp = (const void*)(ip + 1);
  return ip->protocol == IPPROTO_UDP && ip->ihl == sizeof *ip / 4 &&
         (ip->frag_off & bpf_htons(fragment_bits)) == 0 && own->ports[udp->dest];
}

SEC("xdp")
int tagwire_filter(const struct xdp_md* frame) {
  const __u32 first = 0;
  const struct XdpSettings* own = bpf_map_lookup_elem(&settings, &first);
  if (!own) return XDP_PASS;
  __u32 nic = 0;
  while (nic < xdp_max_nics - 1 && own->nics[nic].index != frame->ingress_ifindex) ++nic;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel's interface
  const void* start = (const void*)(long)frame->data;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): likewise
  if (!is_ours(own, own->nics[nic].strips_tags, start, (const void*)(long)frame->data_end)) return XDP_PASS;
  return (int)bpf_redirect_map(&sockets, (nic * xdp_max_queues) + frame->rx_queue_index, XDP_PASS);
}
