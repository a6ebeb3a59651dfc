"""Word lists for distinctions that spaCy's small model cannot make from a caption's grammar."""


def _split_words(text: str) -> frozenset[str]:
    """Return the set of whitespace-separated words in `text`."""
    return frozenset(text.split())


# Transparent heads: "a group of people" refers to people.
QUANTITY_NOUNS = _split_words("""
    group groups couple pair pairs bunch bunches herd herds flock flocks crowd crowds lot lots number variety
    assortment array collection set sets row rows line pile piles stack stacks team family trio pack swarm fleet series
    dozen dozens hundreds thousands plenty kind kinds type types sort sorts piece pieces slice slices cluster handful
    some many several all both each most few half one two three four five
""")

# Likewise, "a photo of a dog" refers to a dog.
DEPICTION_NOUNS = _split_words("photo photos photograph picture pictures image view shot closeup close-up up portrait")

# "In front of" and the like act as one preposition.
SPATIAL_NOUNS = _split_words("front top back side middle edge bottom end center centre left right")

PREPOSITIONS = _split_words("""
    aboard about above across against along alongside amid among around at atop before behind below beneath beside
    between beyond by close down for from in inside into near next of off on onto out outside over past through to
    toward towards under underneath up upon with within without
""")

# Typical agents: the word after one of these is more often a verb than the rest of a compound.
ANIMATE_NOUNS = _split_words("""
    man men woman women person people boy boys girl girls child children kid kids baby toddler lady ladies guy guys
    couple family friend friends father mother son daughter teenager adult adults student students player players
    athlete actor artist singer musician worker workers chef doctor skier skiers surfer surfers skateboarder
    snowboarder rider batter catcher pitcher runner team crowd group someone he she they
    dog dogs puppy cat cats kitten horse horses cow cows sheep bird birds bear bears elephant elephants giraffe
    giraffes zebra zebras animal animals
""")

# Bare forms that are verbs after an animate noun ("girl ride horse"), unlike "dog park" or "baby bottle".
ACTION_VERBS = _split_words("""
    sit stand walk run ride hold play lie lay jump swim fly eat drink watch look wear carry throw catch kick hit chase
    push pull climb cross drive rest sleep pose smile wait talk use cut feed kiss hug touch take make work dance jog
    stroll relax graze swing surf ski skate lean read fish hike move face
""")

# Common in captions but unknown to the model, which is given the substitute instead.
TOKEN_SUBSTITUTES = {"hydrant": "engine", "hydrants": "engines"}

# After these, "by" introduces a location and not an agent: "a car parked by a tree".
POSTURE_VERBS = _split_words("park sit seat stand lie locate situate perch dock moor station gather huddle rest")

# Words in -ing that are more often nouns or noun modifiers than verbs.
ING_NOUNS = _split_words("""
    building ceiling living dining parking painting drawing railing clothing wedding evening morning landing lighting
    setting seating topping frosting icing dressing siding flooring bedding crossing cutting serving shopping vending
    washing baking frying opening clearing awning fencing housing writing lettering outing meeting gathering
""")

# Verbs of looking, whose subject performs no visible action.
LOOKING_VERBS = _split_words("watch look observe stare gaze glance view")

# Nouns for people, without the plurals that only add an "s".
PERSON_NOUNS = _split_words("""
    person people man men woman women boy girl child children kid baby babies toddler infant teenager teen youth adult
    lady ladies gentleman gentlemen guy dude fellow male female human someone he she they him her them
    father mother dad mom mum mama parent son daughter brother sister grandfather grandmother grandpa grandma husband
    wife bride groom couple family friend neighbor neighbour partner teammate opponent crowd audience
    spectator onlooker bystander observer viewer fan pedestrian passenger tourist visitor customer shopper guest
    player athlete batter hitter catcher pitcher umpire referee judge coach goalie goalkeeper runner swimmer surfer
    skier skater skateboarder snowboarder boarder rider cyclist bicyclist biker motorcyclist jockey cowboy dancer
    worker chef cook waiter waitress bartender vendor teacher instructor trainer handler student doctor nurse patient
    officer policeman policemen patrolman fireman firemen soldier driver photographer cameraman reporter minister
    actor artist singer musician performer juggler farmer clown barber
""")
