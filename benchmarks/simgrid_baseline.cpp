// The traffic and computing of twin_speed.py's volunteers in SimGrid, with no validation or record.
#include <algorithm>
#include <array>
#include <cstdio>
#include <numeric>
#include <random>
#include <simgrid/s4u.hpp>

namespace sg = simgrid::s4u;

constexpr int REPLICAS = 2, REDUCES = 20, LANES = 4;
constexpr double FLOPS = 1e9, PAYLOAD_SHARE = 1448.0 / 1514;
constexpr uint64_t SPLIT = 10'000'000, MAP_OUTPUT = 13'000'000, PART = 500'000;

struct Project {
  sg::Host* server;
  std::vector<sg::Host*> volunteers;
  std::vector<std::array<sg::Host*, REPLICAS>> holders;  // by map
  size_t sent = 0, returned = 0;
  std::mt19937 random{1};

  void reduce(sg::Host* reducer) {
    std::vector<int> order(holders.size());
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    auto next = order.begin();
    auto lane = [&] {
      while (next != order.end())
        sg::Comm::sendto(holders[*next++][random() % REPLICAS], reducer, MAP_OUTPUT / REDUCES);
    };
    std::vector<sg::ActorPtr> lanes;
    for (int n = 0; n < LANES; n++) lanes.push_back(sg::Actor::create("lane", reducer, lane));
    for (auto& each : lanes) each->join();
    sg::this_actor::execute(120 * FLOPS);
    sg::Comm::sendto(reducer, server, PART);
  }

  void volunteer(sg::Host* host) {
    const size_t tasks = holders.size() * REPLICAS;
    while (sent < tasks) {
      const size_t task = sent++;
      sg::Comm::sendto(server, host, SPLIT);
      sg::this_actor::execute(20 * FLOPS);
      sg::Comm::sendto(host, server, MAP_OUTPUT);
      holders[task / REPLICAS][task % REPLICAS] = host;
      if (++returned < tasks) continue;
      std::shuffle(volunteers.begin(), volunteers.end(), random);
      for (int n = 0; n < REDUCES * REPLICAS; n++)
        sg::Actor::create("reduce", volunteers[n], [this, n] { reduce(volunteers[n]); });
    }
  }
};

sg::Host* attach(sg::NetZone* star, const std::string& name, double bits, double delay) {
  sg::Host* host = star->create_host(name, FLOPS)->seal();
  auto* link = star->create_split_duplex_link(name, bits / 8 * PAYLOAD_SHARE);
  link->set_latency(delay)->seal();
  star->add_route(host->get_netpoint(), nullptr, nullptr, nullptr,
                  {{link, sg::LinkInRoute::Direction::UP}}, true);
  return host;
}

int main(int argc, char** argv) {
  sg::Engine engine(&argc, argv);
  sg::Engine::set_config("network/model:CM02");  // max-min shares, as in the twin
  sg::Engine::set_config("network/crosstraffic:0");
  sg::NetZone* star = sg::create_star_zone("star");
  Project project{attach(star, "server", 1e9, 0.005)};
  for (int n = std::stoi(argv[1]); n > 0; n--)
    project.volunteers.push_back(attach(star, std::to_string(n), 1e7, 0.04));
  star->seal();
  project.holders.resize(2 * project.volunteers.size());
  for (sg::Host* host : project.volunteers)
    sg::Actor::create("volunteer", host, [&project, host] { project.volunteer(host); });
  engine.run();
  std::printf("%f\n", sg::Engine::get_clock());
}
