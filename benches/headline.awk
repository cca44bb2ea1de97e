# Picks the README's rows from the second table that benches/peers prints: parkway's default thread on one
# carrier, beside the best of the other runtimes.

BEGIN {
    FS = " *\\| *"
    title["yield"] = "Yield"
    title["spawn"] = "Spawn and join"
    title["pingpong"] = "A round trip over two channels"
    title["mutex"] = "A contended mutex"
    title["fan-in"] = "100 threads sending to one"
    title["skynet"] = "A tree of a million threads"
    title["sleepers"] = "Memory for a parked thread"
    title["http-10000"] = "CPU for an HTTP request, at 10,000 connections"
    rival["go"] = "Go"; rival["jdk"] = "the JDK"; rival["tokio"] = "tokio"; rival["may"] = "may"
    print "| | parkway | Best peer |\n|---|--:|--:|"
}

$2 == "workload" && $3 == "carriers" { in_table = split($0, heading); next }
!/^\|/ { in_table = 0 }

in_table && $3 == 1 && $4 != "" && split($2, workload, / \(|\)/) && workload[1] in title {
    best = 0
    for (column = 4; column < NF; column++) {
        median[column] = $column
        sub(/ \(.*/, "", median[column])
        if (heading[column] in rival && $column != "" && (!best || $column + 0 < $best + 0)) best = column
    }
    unit = workload[2]
    if (best) printf "| %s | %s %s | %s %s, %s |\n", title[workload[1]], median[4], unit, median[best], unit, rival[heading[best]]
}
