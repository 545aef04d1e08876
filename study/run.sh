#!/usr/bin/env bash
# Trains and scores the runs of docs/study.md, and reports them. Finished runs are kept, and a stopped one resumes.
# Arguments are overrides for training. RECIPES, SEEDS, DATA and OUTPUT change what is run, and where.
set -euo pipefail
cd "$(dirname "$0")/.."
data="${DATA:-datasets/study}" output="${OUTPUT:-experiments/study}" runs=()
for recipe in ${RECIPES:-published fast_l1 fast nafnet restormer}; do
    for seed in ${SEEDS:-1 2}; do
        name="${recipe}_seed$seed"
        runs+=("$output/results/$name")
        if [ -e "$output/results/$name/scores.json" ]; then continue; fi
        python basicsr/train.py -opt "study/$recipe.yml" --auto_resume \
            --force_yml "name=$name" "manual_seed=$seed" "data_root=$data" "path:experiments_root=$output" "$@"
        python basicsr/test.py -opt study/test.yml --force_yml "name=$name" "data_root=$data" \
            "path:results_root=$output/results" "path:pretrain_network_g=$output/$name/models/net_g_latest.pth"
    done
done
python -m udbm_plugin report "${runs[@]}" -o "$output/report"
