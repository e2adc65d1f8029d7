from contextlib import nullcontext

import numpy as np

from .._atlas.models import get_model_scores, list_models
from .._base.log import add_exclusions_to_errors, mute_log
from .._base.paths import PathLike
from .._features.bins import Bins
from .._features.declared_genome import GenomeLike
from .._genome.genes import GenesLike, is_ensembl
from .._labels.label_rule import CONFIDENT_PROBABILITY
from .._labels.ownership import check_fields_replaceable
from .._labels.results import ModelDescription, check_key, check_max_novelty, write_results
from .._labels.summary import serialize_references
from .._matrix.accessor import Data, Seed, create_accessor
from .._methods.posterior import DEFAULT_MAX_NOVELTY
from .._methods.published.enhanced import get_step_record, resolve_original_layer
from .._model.find import ModelLike, find_model
from .._model.model import get_declared_builds
from .._model.summary import name_references
from .._pipeline.align import align_query, infer_species
from .._pipeline.run import run_inference


@add_exclusions_to_errors()
def classify(
    adata: Data,
    model: ModelLike | None = None,
    *,
    key_added: str = "svmatac",
    groupby: str | None = None,
    batch_key: str | None = None,
    genome: GenomeLike | None = None,
    chain: PathLike | None = None,
    genes: GenesLike | None = None,
    check_genome: bool = True,
    max_novelty: float = DEFAULT_MAX_NOVELTY,
    layer: str | None = None,
    overwrite: bool = False,
    mod: str = "atac",
    rng: Seed = 0,
    n_jobs: int | None = None,
) -> None:
    """Label a query's cells, and assess the reliability of the labels.

    Parameters
    ----------
    adata
        Cells x peaks or bins: in memory, backed or on Dask. Its peaks need not be the reference's.
    model
        A :class:`~svmatac.Model`, the path of a saved one, a ready-made one's name, or
        the reference that it was trained on. By default ``"human"`` or ``"mouse"``, by the query's genome.
    key_added
        The prefix of the fields below.
    groupby
        The ``obs`` column of your clusters, each of which gets a label by majority vote. The published method also
        enhances within them; without ``groupby`` it clusters the query itself.
    batch_key
        The ``obs`` column of batches. Each batch's effect and type proportions are then estimated separately.
    genome
        The query's build: a name, a sizes file or a mapping. By default ``uns["genome"]`` or ``var["genome"]``; else,
        where the model needs it, the only known build that the regions fit.
    chain
        A UCSC chain file that lifts the query to the model's build.
    genes
        For a model of RNA or markers: a GTF, GFF3 or table of genes on the query's build. By default Ensembl's, which
        is downloaded once.
    check_genome
        Raise an error if the query's open regions do not coincide with the reference's, which indicates a wrong build.
    max_novelty
        The highest accepted probability that a name is false. Lower it for more ancestors and more "unknown"; at 1,
        only empty and ambient barcodes are "unknown".
    layer
        The layer to read instead of ``X``.
    overwrite
        Replace existing fields even if svmatac did not write them.
    mod
        The modality of a MuData.
    rng
        A seed or a generator.
    n_jobs
        The number of threads; all cores by default.

    Returns
    -------
    ``obs["svmatac_label"]`` : category
        The most specific type or ancestor that is probably right, or ``"unknown"``.
    ``obs["svmatac_label_confidence"]`` : float
        The calibrated probability of that name; 0 for ``"unknown"``.
    ``obs["svmatac_ontology_term_id"]`` : category
        The label's Cell Ontology id, if the model has ids.
    ``obs["svmatac_best"]`` : category
        The most probable type, even for an unknown cell.
    ``obs["svmatac_confidence"]`` : float
        The calibrated probability of that type.
    ``obs["svmatac_novelty"]`` : float
        The probability that no reference type fits.
    ``obs["svmatac_quality"]`` : category
        ``"ok"``, ``"empty"`` (no usable reads), ``"ambient"`` (an empty droplet) or ``"doublet"``.
    ``obs["svmatac_group_label"]``, ``obs["svmatac_group_share"]``
        With ``groupby``: the group's most frequent label, and the fraction of its cells with that label.
    ``obs["svmatac_enhancement_cluster"]`` : category
        For the published method: the cluster within which the cell was enhanced, which largely decides its label.
    ``obsm["svmatac_proba"]`` : float, cells x types
        Rows sum to 1; the columns are ``uns["svmatac"]["classes"]``.
    ``obsm["X_svmatac"]`` : float
        An embedding for :func:`scanpy.pp.neighbors`.
    ``uns["svmatac"]``
        The ``verdict`` (``"good"``, ``"doubtful"`` or ``"poor"``), its ``reasons`` and the ``expected_accuracy``;
        with ``batch_key``, ``batch_verdicts``; the parameters, the ``query_genome`` and the model's ``card``; and
        ``reference_coverage``, the fraction of each reference's signal that the query's regions cover.

    Examples
    --------
    >>> import svmatac as sv
    >>> reference, query = sv.datasets.simulate()
    >>> sv.tl.classify(query, sv.tl.train(reference, "cell_type"))
    >>> query.obs.loc[query.obs["cell_type"] == "Erythroid", "svmatac_label"].mode()[0]
    'unknown'
    """
    source, generator = create_accessor(adata, mod), np.random.default_rng(rng)
    source.check_writable()
    check_key(key_added)
    check_fields_replaceable(source, "prediction", key_added, overwrite=overwrite)
    check_max_novelty(max_novelty)
    model = find_model(infer_species(source, layer, genome) if model is None else model, mod)
    if step_record := get_step_record(source, layer):
        if not model.fitted.traits.uses_groups or groupby not in (None, step_record["groupby"]):
            raise ValueError(
                f"layer={layer!r} needs a model of the published method and groupby={step_record['groupby']!r}. "
                "Omit layer=: classify repeats the model's own steps."
            )
        groupby = step_record["groupby"]
    groups, batches = None if groupby is None else source.get_groups(groupby), source.get_batch_codes(batch_key)
    layer = resolve_original_layer(source, layer)
    aligned = align_query(source, model, layer=layer, genome=genome, chain=chain, genes=genes, n_jobs=n_jobs)
    group_codes = None if groups is None else groups.codes
    # A user cannot act on the few genes of a ready-made model that the default annotation lacks.
    with mute_log(r"Matched .* to the annotation") if model.is_ready_made and genes is None else nullcontext():
        result = run_inference(model, aligned, batches, group_codes, generator, check_genome=check_genome)
    reference_names = name_references(aligned.references)
    record = {name: model.params[name] for name in ("enhance_cutoff", "impute_cutoff", "classifier")} | {
        "method": model.method,
        "settings": model.fitted.tuning or None,
        "genome": str(next(iter(get_declared_builds(aligned.references)), model.genome)),
        "query_genome": aligned.build,
        "bin_size": model.bin_size,
        "groupby": groupby,
        "batch_key": batch_key,
        "coverage": float(result.coverages.max()),
        "reference_coverage": dict(zip(reference_names, result.coverages.tolist(), strict=True)),
        "references": serialize_references(aligned.references),
        "steps": np.array(model.params["steps"], dtype=object) if model.params["steps"] else None,
        "cutoff_follows_depth": model.params.get("cutoff_follows_depth") or None,
        "confident_probability": CONFIDENT_PROBABILITY,
        "gene_annotation": None
        if aligned.genes is None
        else "Ensembl"
        if genes is None or is_ensembl(genes)
        else "custom",
        "lifted": chain is not None or aligned.cells.genome.name not in (None, aligned.build),
        "distance": float(result.distance),
        "rng": rng if isinstance(rng, int) else None,
    }
    if len(model.references) == 1 and isinstance(bins := model.references[0].features, Bins):
        record |= {"n_shared_bins": result.n_shared_bins, "n_model_bins": len(bins.table)}
    scored_types = None
    if model.card.name in list_models().index:
        # The scores were measured with all references.
        scored_types = get_model_scores(model.card.name).terms * (len(aligned.references) == len(model.references))
        record["scored_types"] = np.array(scored_types, dtype=object)
    ontology = model.type_graph.restrict_to(model.classes)
    write_results(
        source,
        key_added,
        result,
        ModelDescription(model.classes, ontology, model.fitted.traits, model.card, reference_names, scored_types),
        groups=groups,
        batches=None if batch_key is None else source.get_groups(batch_key),
        max_novelty=max_novelty,
        record=record,
    )
