// A ledger of orders: templates, virtual calls, standard containers and exceptions.
#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "common.h"

struct Overdrawn : std::runtime_error {
    long shortfall;
    Overdrawn(const std::string &who, long by)
        : std::runtime_error(who + " lacks " + std::to_string(by)), shortfall(by) {}
};

using Accounts = std::map<std::string, long>;

template <typename Undo> class Rollback {
    Undo undo;
    bool armed = true;

public:
    explicit Rollback(Undo action) : undo(action) {}
    ~Rollback() { if (armed) undo(); }
    void commit() { armed = false; }
};

struct Order {
    int priority;
    explicit Order(int rank) : priority(rank) {}
    virtual ~Order() = default;
    virtual long apply(Accounts &accounts) const = 0;
};

struct Deposit final : Order {
    std::string to;
    long amount;
    Deposit(int rank, std::string who, const std::string &sum)
        : Order(rank), to(std::move(who)), amount(std::stol(sum)) {}
    long apply(Accounts &accounts) const override { return accounts[to] += amount; }
};

struct Transfer final : Order {
    std::string from, to;
    long amount;
    Transfer(int rank, std::string payer, std::string payee, long sum)
        : Order(rank), from(std::move(payer)), to(std::move(payee)), amount(sum) {}
    long apply(Accounts &accounts) const override
    {
        long &balance = accounts.at(from);
        balance -= amount;
        Rollback rollback([&] { balance += amount; });
        if (balance < 0)
            throw Overdrawn(from, -balance);
        accounts[to] += amount;
        rollback.commit();
        return balance;
    }
};

template <typename... Arguments> class Signal {
    std::vector<std::function<void(Arguments...)>> listeners;

public:
    template <typename Listener> void connect(Listener listener) { listeners.emplace_back(listener); }
    void operator()(Arguments... arguments) const
    {
        for (const auto &listener : listeners)
            listener(arguments...);
    }
};

class Ledger {
    std::vector<std::unique_ptr<Order>> pending;

public:
    Accounts accounts;
    Signal<const Order &, long> applied;

    template <typename Kind, typename... Arguments> void submit(Arguments &&...arguments)
    {
        pending.push_back(std::make_unique<Kind>(std::forward<Arguments>(arguments)...));
    }

    APART long settle()
    {
        auto orders = std::move(pending);
        std::sort(orders.begin(), orders.end(),
                  [](const auto &a, const auto &b) { return a->priority < b->priority; });
        long owed = 0;
        for (const auto &order : orders) {
            try {
                applied(*order, order->apply(accounts));
            } catch (const Overdrawn &error) {
                owed += error.shortfall;
            }
        }
        return owed;
    }
};

int main()
{
    Ledger ledger;
    std::string journal;
    ledger.applied.connect([&journal](const Order &order, long balance) {
        journal += dynamic_cast<const Transfer *>(&order) ? "transfer " : "deposit ";
        journal.insert(0, std::to_string(balance));
    });
    ledger.submit<Transfer>(3, "bo", "the harbour master's office", opaque(90));
    ledger.submit<Deposit>(1, "ada", "120");
    ledger.submit<Transfer>(2, "ada", "bo", opaque(50));
    if (ledger.settle() != 40 || journal.find("transfer") == std::string::npos)
        std::exit(1);
    return 0;
}
